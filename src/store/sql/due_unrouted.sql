-- The unrouted events whose next attempt is due, with what routes match on.
CREATE OR REPLACE FUNCTION outbox.due_unrouted(max_rows integer) RETURNS json LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT coalesce(json_agg(json_build_object('id', id, 'event_type', event_type, 'attempts', attempts) ORDER BY seq), '[]')
        FROM (
            SELECT id, seq, attempts, CASE WHEN too_large IS NULL THEN event_type ELSE left(event_type, 255) END AS event_type
            FROM outbox.events_pending
            -- `|| ''` keeps the planner on the index by time.
            WHERE stage = 'unrouted' AND coalesce(reroute_at, deliver_at) <= now() AND status || '' = 'PENDING'
            ORDER BY coalesce(reroute_at, deliver_at), seq LIMIT max_rows) due);
END
$$;
