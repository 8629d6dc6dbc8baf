-- An operator's word on an uncertain effect. The message that was waiting for it is retried.
CREATE OR REPLACE FUNCTION inbox.resolve_effect(idempotency_key uuid, done boolean, result text DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    effect inbox.effects;
BEGIN
    UPDATE inbox.effects e
    SET status = CASE done WHEN true THEN 'DONE' WHEN false THEN 'NOT_DONE' END, updated_at = now(),
        result = CASE WHEN done THEN resolve_effect.result END, reason = 'resolved by an operator'
    WHERE e.idempotency_key = resolve_effect.idempotency_key
      AND (e.status = 'UNCERTAIN' OR (e.status = 'STARTED' AND e.deadline <= now()))
    RETURNING e.* INTO effect;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM inbox.retry(effect.consumer, effect.event_id);
    RETURN true;
END $$;
