-- Gives the failed deliveries of undelivered events a fresh start, in their old place in line.
CREATE OR REPLACE FUNCTION outbox.revive(ids uuid[], at_destination text) RETURNS uuid[] LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
SET row_security = off AS $$
DECLARE
    outcomes outbox.outcome[];
    unparked uuid[];
BEGIN
    PERFORM outbox.lock_deliveries();
    WITH revived AS (
        UPDATE outbox.deliveries SET attempts = 0, reason = NULL, next_try_at = now()
        WHERE event_id = ANY (ids) AND attempts > 0 AND (at_destination IS NULL OR destination = at_destination)
        RETURNING *
    )
    SELECT array_agg((event_id, seq, line, destination, 'changed', NULL, NULL, NULL, NULL, NULL, NULL)::outbox.outcome)
    INTO outcomes FROM revived;
    PERFORM outbox.conclude(outcomes, true);

    -- Events that were set to DEAD by hand have no failed delivery.
    WITH revived AS (
        UPDATE outbox.events_pending e SET status = 'PENDING', attempts = 0, last_error = NULL
        WHERE id = ANY (ids) AND status || '' = 'DEAD' AND at_destination IS NULL RETURNING id
    )
    SELECT array_agg(id) INTO unparked FROM revived;
    RETURN ARRAY(SELECT id FROM unnest(outcomes) UNION SELECT unnest(unparked));
END
$$;
