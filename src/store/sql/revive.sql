-- Gives the failed deliveries of undelivered events a fresh start, in their old place in line, and returns how many
-- events it changed. Each ID goes with the destination in the same position, where NULL means all.
CREATE OR REPLACE FUNCTION outbox.revive(ids uuid[], destinations text[]) RETURNS bigint LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_memoize = off AS $$
#variable_conflict use_variable
DECLARE
    lines bigint[];
    revived_at text[];
    changes jsonb;
    revived uuid[];
BEGIN
    -- The rows come first, so that waiting for one holds up no relay.
    PERFORM FROM outbox.events_pending WHERE id = ANY (ids) FOR UPDATE;
    PERFORM outbox.lock_deliveries();
    WITH fresh_starts AS (
        UPDATE outbox.deliveries SET attempts = 0, reason = NULL, remedy = NULL, next_try_at = now()
        WHERE ctid = ANY (ARRAY(
            SELECT d.ctid FROM unnest(ids, destinations) given (id, destination), LATERAL (
                SELECT ctid, * FROM outbox.deliveries WHERE event_id = given.id OFFSET 0) d
            WHERE d.attempts > 0 AND (given.destination IS NULL OR d.destination = given.destination)))
        RETURNING *
    )
    SELECT array_agg(line), array_agg(destination), jsonb_agg(DISTINCT jsonb_build_object('id', event_id, 'seq', seq)), array_agg(event_id)
    INTO lines, revived_at, changes, revived FROM fresh_starts;
    PERFORM outbox.update_holds(lines, revived_at);
    PERFORM outbox.update_events(changes);

    -- Events with no route, or that were set to DEAD by hand, have no failed delivery.
    WITH fresh_starts AS (
        UPDATE outbox.events_pending
        SET status = 'PENDING', attempts = 0, reroute_at = CASE WHEN stage = 'unrouted' THEN now() END,
            last_error = CASE WHEN stage = 'unrouted' THEN last_error END
        WHERE id = ANY (ARRAY(SELECT id FROM unnest(ids, destinations) given (id, destination) WHERE destination IS NULL))
          -- `|| ''` keeps the planner on the index by ID.
          AND (status || '' = 'DEAD' OR stage || '' = 'unrouted')
        RETURNING id
    )
    SELECT revived || array_agg(id) INTO revived FROM fresh_starts;
    RETURN (SELECT count(DISTINCT id) FROM unnest(revived) id);
END
$$;
