-- Give up a stored message and release its aggregate. It is claimed, so that a redelivery does not bring it back.
CREATE OR REPLACE FUNCTION inbox.discard(consumer text, event_id text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    key text := inbox.event_key(event_id);
BEGIN
    PERFORM inbox.lock(inbox.lock_key(f.consumer, key, f.aggregate_type, f.aggregate_id))
    FROM inbox.failures f WHERE f.consumer = discard.consumer AND f.event_id = key;
    DELETE FROM inbox.failures f WHERE f.consumer = discard.consumer AND f.event_id = key;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM inbox.claim(consumer, key);
    RETURN true;
END $$;
