-- Runs for each new event, in the business transaction. Setting search_path would cost as much as all the rest, so
-- every function and operator has its schema instead.
CREATE OR REPLACE FUNCTION outbox.prepare_event() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.aggregate_key := outbox.aggregate_key(NEW.aggregate_type, NEW.aggregate_id);
    NEW.size := pg_catalog.octet_length(
        pg_catalog.concat(NEW.payload, NEW.headers, NEW.event_type, NEW.aggregate_type, NEW.aggregate_id));
    -- Each function and operator is looked up anew in every transaction, and a test for NULL is not.
    IF NEW.size OPERATOR(pg_catalog.<=) 65536
        AND NEW.id OPERATOR(pg_catalog.<>) '00000000-0000-0000-0000-000000000000'
        AND NEW.status OPERATOR(pg_catalog.=) 'PENDING' AND NEW.stage OPERATOR(pg_catalog.=) 'ready'
        AND (NEW.headers IS NULL OR NEW.headers OPERATOR(pg_catalog.@>) '{}')
        AND (NEW.created_at, NEW.schema_version, NEW.attempts, NEW.event_type, NEW.aggregate_key) IS NOT NULL
        AND (NEW.payload_bytes, NEW.content_type, NEW.deliver_at, NEW.too_large, NEW.only_to, NEW.waiting_for,
             NEW.parked_for, NEW.edits, NEW.original_seq) IS NULL
    THEN
        RETURN NEW;
    END IF;
    RETURN outbox.examine_event(NEW);
END
$$;

CREATE OR REPLACE TRIGGER prepare_event BEFORE INSERT ON outbox.events_pending
FOR EACH ROW EXECUTE FUNCTION outbox.prepare_event();
-- Also under session_replication_role = replica, which fixture loaders set.
ALTER TABLE outbox.events_pending ENABLE ALWAYS TRIGGER prepare_event;
