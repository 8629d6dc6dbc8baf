-- Record 'DONE' with a result, or 'NOT_DONE' or 'UNCERTAIN' with a reason. DONE always counts. The others count only
-- for the attempt in progress, or a caller that was overtaken could clear the way for a second call.
CREATE OR REPLACE FUNCTION inbox.finish_effect(idempotency_key uuid, attempt integer, status text, note text DEFAULT NULL)
RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF coalesce(status, '') NOT IN ('DONE', 'NOT_DONE', 'UNCERTAIN') THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the status must be DONE, NOT_DONE or UNCERTAIN';
    END IF;
    UPDATE inbox.effects e
    SET status = finish_effect.status, updated_at = now(),
        result = CASE WHEN finish_effect.status = 'DONE' THEN note END,
        reason = CASE WHEN finish_effect.status <> 'DONE' THEN left(note, 2000) END
    WHERE e.idempotency_key = finish_effect.idempotency_key AND e.status <> 'DONE'
      AND (finish_effect.status = 'DONE' OR (e.status = 'STARTED' AND e.attempt = finish_effect.attempt));
    RETURN FOUND;
END $$;
