-- Puts delayed or unrouted events at the end of the line, in the order given. Each draws a new sequence number through
-- the parent table, like an insert, so that every relay's cursor finds it.
CREATE OR REPLACE FUNCTION outbox.requeue(ids uuid[]) RETURNS integer LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_memoize = off AS $$
#variable_conflict use_variable
DECLARE
    due uuid;
    requeued integer := 0;
BEGIN
    FOR due IN
        SELECT e.id FROM unnest(ids) given (id), LATERAL (
            -- `|| ''` keeps the planner on the index by ID.
            SELECT id FROM outbox.events_pending WHERE id = given.id AND stage || '' IN ('delayed', 'unrouted') FOR UPDATE SKIP LOCKED) e
    LOOP
        UPDATE outbox.events SET seq = DEFAULT, stage = 'ready', reroute_at = NULL, attempts = 0, last_error = NULL
        WHERE id = due AND status IN ('PENDING', 'DEAD');
        requeued := requeued + 1;
    END LOOP;
    RETURN requeued;
END
$$;
