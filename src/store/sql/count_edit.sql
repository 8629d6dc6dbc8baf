-- Checks an undelivered event that was edited by hand, and counts the edit. A relay that sent the old content then
-- sends the event again, so the history never shows what no broker got.
CREATE OR REPLACE FUNCTION outbox.count_edit() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    NEW := outbox.examine_event(NEW);
    IF (NEW.event_type, NEW.aggregate_type, NEW.aggregate_id, NEW.schema_version, NEW.created_at, NEW.content_type,
        NEW.headers, NEW.payload::text, NEW.payload_bytes) IS DISTINCT FROM
       (OLD.event_type, OLD.aggregate_type, OLD.aggregate_id, OLD.schema_version, OLD.created_at, OLD.content_type,
        OLD.headers, OLD.payload::text, OLD.payload_bytes) THEN
        NEW.edits := coalesce(OLD.edits, 0) % 1000000 + 1;
    END IF;
    RETURN NEW;
END
$$;

CREATE OR REPLACE TRIGGER count_edit
BEFORE UPDATE OF event_type, aggregate_type, aggregate_id, schema_version, created_at, content_type, headers, payload,
    payload_bytes, only_to
ON outbox.events_pending FOR EACH ROW EXECUTE FUNCTION outbox.count_edit();
ALTER TABLE outbox.events_pending ENABLE ALWAYS TRIGGER count_edit;
