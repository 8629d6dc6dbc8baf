-- Record the intent, and learn what to do within the timeout:
--   'call'       make the call with idempotency_key, then inbox.finish_effect
--   'reconcile'  an earlier call may have acted: ask the other side, then inbox.finish_effect, and begin again
--   'done'       it has happened; result is what was recorded
--   'busy'       another caller is at it: try later
CREATE OR REPLACE FUNCTION inbox.begin_effect(
    consumer text, event_id text, name text, timeout interval DEFAULT '30 seconds',
    OUT action text, OUT idempotency_key uuid, OUT attempt integer, OUT result text
)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key    text := inbox.event_key(event_id);
    effect inbox.effects;
BEGIN
    PERFORM inbox.check_consumer(consumer);
    -- An effect that was begun under the unscoped ID goes on under it, unless a stored message has that ID.
    IF starts_with(event_id, 'scoped:') THEN
        key := coalesce((
            SELECT e.event_id FROM inbox.effects e
            WHERE e.idempotency_key = inbox.effect_key(begin_effect.consumer, inbox.unscoped(key), begin_effect.name)
              AND NOT EXISTS (SELECT FROM inbox.failures f WHERE f.consumer = begin_effect.consumer
                                                             AND f.event_id = inbox.unscoped(key))), key);
    END IF;
    idempotency_key := inbox.effect_key(consumer, key, name);
    INSERT INTO inbox.effects VALUES (idempotency_key, consumer, key, name, 'NOT_DONE', 0, now()) ON CONFLICT DO NOTHING;
    SELECT * INTO STRICT effect FROM inbox.effects e WHERE e.idempotency_key = begin_effect.idempotency_key FOR UPDATE;

    action := CASE
        WHEN effect.status = 'DONE' THEN 'done'
        WHEN effect.status = 'NOT_DONE' THEN 'call'
        WHEN effect.status = 'STARTED' AND effect.deadline > clock_timestamp() THEN 'busy'
        ELSE 'reconcile'
    END;
    result := effect.result;
    attempt := effect.attempt;
    IF action IN ('call', 'reconcile') THEN
        attempt := attempt + 1;
        UPDATE inbox.effects e
        SET status = 'STARTED', attempt = begin_effect.attempt, deadline = clock_timestamp() + timeout,
            reason = NULL, updated_at = now()
        WHERE e.idempotency_key = begin_effect.idempotency_key;
    END IF;
END $$;
