-- Record that a worker is about to handle these events, unless an earlier attempt ended with its process. Call it
-- outside the handler's transaction. It returns:
--   'run'      go on, and call inbox.end_attempt first thing in the handler's transaction
--   'suspect'  one of them was running when a process ended: begin each again, alone
--   'crashed'  it was running alone when a process ended: call inbox.fail
--   'wait'     a worker has only just begun it alone, and may be alive: ask again
CREATE OR REPLACE FUNCTION inbox.begin_attempt(consumer text, event_ids text[], worker uuid, alone boolean) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    keys       text[] := ARRAY(SELECT DISTINCT inbox.event_key(id) FROM unnest(event_ids) AS id);
    unfinished tid[];
    last_alone timestamptz;
BEGIN
    PERFORM inbox.end_attempt(consumer, event_ids, worker);
    -- A locked row belongs to a handler that is still running.
    SELECT array_agg(ctid), max(started_at) FILTER (WHERE was_alone) INTO unfinished, last_alone
    FROM (
        SELECT a.ctid, a.started_at, a.alone AS was_alone FROM inbox.attempts a
        WHERE a.consumer = begin_attempt.consumer AND a.event_id = ANY (keys)
          AND NOT EXISTS (SELECT FROM inbox.claims c WHERE c.consumer = a.consumer AND c.event_id = a.event_id)
        FOR UPDATE SKIP LOCKED
    ) AS unlocked;

    IF unfinished IS NOT NULL AND NOT alone THEN
        RETURN 'suspect';
    ELSIF last_alone > clock_timestamp() - interval '2 seconds' THEN
        RETURN 'wait';
    ELSIF last_alone IS NOT NULL THEN
        -- The crash counts once, and the event stays a suspect for its next attempt.
        UPDATE inbox.attempts SET alone = false WHERE ctid = ANY (unfinished);
        RETURN 'crashed';
    END IF;
    INSERT INTO inbox.attempts SELECT begin_attempt.consumer, key, begin_attempt.worker, begin_attempt.alone
    FROM unnest(keys) AS key ON CONFLICT DO NOTHING;
    RETURN 'run';
END $$;
