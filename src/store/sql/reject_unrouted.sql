-- Counts an attempt for events that no route matches, and that have had `attempts_before`. A NULL `delay` makes them DEAD.
-- A row that is locked stays as it is, and is found again later.
CREATE OR REPLACE FUNCTION outbox.reject_unrouted(ids uuid[], attempts_before integer, reason text, delay interval)
RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
#variable_conflict use_variable
BEGIN
    UPDATE outbox.events_pending
    SET stage = 'unrouted', attempts = attempts_before + 1, last_error = reason, reroute_at = coalesce(now() + delay, 'infinity'),
        status = CASE WHEN delay IS NULL THEN 'DEAD' ELSE 'PENDING' END
    WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM outbox.events_pending
        WHERE id = ANY (ids) AND CASE stage
            WHEN 'unrouted' THEN attempts = attempts_before
            WHEN 'ready' THEN attempts_before = 0 AND waiting_for IS NULL
        END
        FOR UPDATE SKIP LOCKED));
END
$$;
