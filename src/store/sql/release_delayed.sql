-- Requeues the delayed events that are due, and returns how many.
CREATE OR REPLACE FUNCTION outbox.release_delayed(max_rows integer) RETURNS integer LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
#variable_conflict use_variable
BEGIN
    RETURN outbox.requeue(ARRAY(
        SELECT id FROM outbox.events_pending WHERE stage = 'delayed' AND coalesce(reroute_at, deliver_at) <= now()
        ORDER BY coalesce(reroute_at, deliver_at), seq LIMIT max_rows FOR UPDATE SKIP LOCKED));
END
$$;
