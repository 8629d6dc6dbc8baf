CREATE OR REPLACE FUNCTION outbox.prepare_event() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.aggregate_key := outbox.aggregate_key(NEW.aggregate_type, NEW.aggregate_id);
    -- Each function and operator is looked up anew in every transaction, and a test for NULL is not.
    NEW.size := octet_length(concat(NEW.payload, NEW.event_type, NEW.aggregate_type, NEW.aggregate_id));
    IF NEW.size <= 65536
        AND (NEW.id, NEW.created_at, NEW.schema_version, NEW.attempts, NEW.event_type, NEW.aggregate_key) IS NOT NULL
        AND (NEW.headers, NEW.payload_bytes, NEW.content_type, NEW.deliver_at, NEW.too_large) IS NULL
    THEN
        RETURN NEW;
    END IF;
    RETURN outbox.examine_event(NEW);
END
$$;

CREATE OR REPLACE TRIGGER prepare_event
BEFORE INSERT OR UPDATE OF event_type, aggregate_type, aggregate_id, content_type, headers, payload, payload_bytes
ON outbox.events_pending FOR EACH ROW EXECUTE FUNCTION outbox.prepare_event();
-- Also under session_replication_role = replica, which fixture loaders set.
ALTER TABLE outbox.events_pending ENABLE ALWAYS TRIGGER prepare_event;
