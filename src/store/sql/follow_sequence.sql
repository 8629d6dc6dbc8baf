-- Logical replication copies rows but no sequence. This keeps a subscriber's sequence level with its rows, so that
-- after a switch-over new events are numbered behind the waiting ones.
CREATE OR REPLACE FUNCTION outbox.follow_sequence() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NEW.seq > coalesce(pg_sequence_last_value('outbox.events_seq_seq'), 0) THEN
        PERFORM setval('outbox.events_seq_seq', NEW.seq);
    END IF;
    RETURN NEW;
END
$$;
REVOKE ALL ON FUNCTION outbox.follow_sequence() FROM PUBLIC;

CREATE OR REPLACE TRIGGER follow_sequence BEFORE INSERT OR UPDATE OF seq ON outbox.events_pending
FOR EACH ROW EXECUTE FUNCTION outbox.follow_sequence();
ALTER TABLE outbox.events_pending ENABLE REPLICA TRIGGER follow_sequence;
