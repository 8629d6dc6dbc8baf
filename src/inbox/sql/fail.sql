-- Record a failed attempt, after its transaction was rolled back. Returns 'RETRYING' or 'DEAD'; 'HELD' if it was not
-- the event's turn; or NULL if it has had its effect after all. A message with no ID gets one from its content, and is
-- DEAD at once. The reason is shown to operators: keep payloads out of it.
CREATE OR REPLACE FUNCTION inbox.fail(
    consumer text, event_id text, aggregate_type text, aggregate_id text, headers text, payload bytea,
    reason text, owner text DEFAULT NULL, max_attempts integer DEFAULT 10,
    initial_delay interval DEFAULT '2 seconds', max_delay interval DEFAULT '60 seconds', ordered boolean DEFAULT true
) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    key   text := inbox.event_key(coalesce(
        nullif(event_id, ''),
        'no-id:' || inbox.digest(aggregate_type, aggregate_id, headers, encode(sha256(payload), 'hex'))::text));
    turn  uuid := inbox.lock_key(consumer, key, aggregate_type, aggregate_id);
    tries integer;
    dead  boolean;
BEGIN
    PERFORM inbox.check_consumer(consumer);
    PERFORM inbox.lock(turn);
    IF EXISTS (SELECT FROM inbox.claims c WHERE c.consumer = fail.consumer AND c.event_id = key) THEN
        DELETE FROM inbox.failures f WHERE f.consumer = fail.consumer AND f.event_id = key;
        RETURN NULL;
    END IF;
    -- It was inbox.receive that failed. A retry of its own would let the event overtake an earlier one.
    IF ordered AND event_id <> '' AND key <> (
        SELECT f.event_id FROM inbox.failures f WHERE f.hold_key = turn ORDER BY f.position LIMIT 1
    ) THEN
        INSERT INTO inbox.failures
            (consumer, event_id, status, aggregate_type, aggregate_id, headers, payload, owner, hold_key)
        VALUES (consumer, key, 'HELD', aggregate_type, aggregate_id, coalesce(headers, '{}')::json, payload, owner, turn)
        ON CONFLICT DO NOTHING;
        RETURN 'HELD';
    END IF;

    INSERT INTO inbox.failures AS f
        (consumer, event_id, status, aggregate_type, aggregate_id, headers, payload, attempts, hold_key)
    VALUES (consumer, key, 'DEAD', aggregate_type, aggregate_id, coalesce(headers, '{}')::json, payload, 1,
            CASE WHEN ordered THEN turn ELSE inbox.lock_key(consumer, key, NULL, NULL) END)
    ON CONFLICT ON CONSTRAINT failures_pkey DO UPDATE SET attempts = f.attempts + 1
    RETURNING f.attempts INTO tries;

    dead := tries >= max_attempts OR coalesce(event_id, '') = '';
    UPDATE inbox.failures f
    SET status = CASE WHEN dead THEN 'DEAD' ELSE 'RETRYING' END,
        retry_at = CASE WHEN NOT dead THEN clock_timestamp() + make_interval(secs => least(
            extract(epoch FROM max_delay), extract(epoch FROM initial_delay) * 2 ^ least(tries - 1, 60))) END,
        leased_until = NULL, reason = left(fail.reason, 2000), owner = fail.owner
    WHERE f.consumer = fail.consumer AND f.event_id = key;
    RETURN CASE WHEN dead THEN 'DEAD' ELSE 'RETRYING' END;
END $$;
