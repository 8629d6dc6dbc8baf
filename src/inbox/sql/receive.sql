-- inbox.claim for a consumer that stores its failures. Commit whatever it returns:
--   'run'     claimed: handle it in this transaction
--   'repeat'  handled or discarded before
--   'held'    stored, behind a failure of its aggregate or its own; inbox.due() gives it back in its turn
-- headers is the text of a JSON object.
CREATE OR REPLACE FUNCTION inbox.receive(
    consumer text, event_id text, aggregate_type text, aggregate_id text, headers text, payload bytea,
    owner text DEFAULT NULL
) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    key  text := inbox.event_key(event_id);
    turn uuid := inbox.lock_key(consumer, event_id, aggregate_type, aggregate_id);
    due  boolean;
BEGIN
    PERFORM inbox.check_consumer(consumer);
    PERFORM inbox.lock(turn);
    SELECT coalesce(f.retry_at <= clock_timestamp(), false) INTO due
    FROM inbox.failures f WHERE f.consumer = receive.consumer AND f.event_id = key;

    IF due THEN
        DELETE FROM inbox.failures f WHERE f.consumer = receive.consumer AND f.event_id = key;
    ELSIF NOT due THEN
        RETURN 'held';
    ELSIF EXISTS (SELECT FROM inbox.failures f WHERE f.hold_key = turn) THEN
        IF EXISTS (SELECT FROM inbox.claims c WHERE c.consumer = receive.consumer AND c.event_id = key) THEN
            RETURN 'repeat';
        END IF;
        INSERT INTO inbox.failures
            (consumer, event_id, status, aggregate_type, aggregate_id, headers, payload, owner, hold_key)
        VALUES (consumer, key, 'HELD', aggregate_type, aggregate_id, coalesce(headers, '{}')::json, payload, owner, turn);
        RETURN 'held';
    END IF;
    RETURN CASE WHEN inbox.claim(consumer, event_id) THEN 'run' ELSE 'repeat' END;
END $$;
