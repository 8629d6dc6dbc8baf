-- Gives up on undelivered events, which lets the events behind them go, and returns how many it changed. Each ID goes with
-- the destination in the same position, where NULL means all.
CREATE OR REPLACE FUNCTION outbox.discard(ids uuid[], destinations text[], why text) RETURNS bigint LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_memoize = off AS $$
#variable_conflict use_variable
DECLARE
    lines bigint[];
    closed_at text[];
    changes jsonb;
    archived integer;
BEGIN
    -- The rows come first, so that waiting for one holds up no relay.
    PERFORM FROM outbox.events_pending WHERE id = ANY (ids) FOR UPDATE;
    PERFORM outbox.lock_deliveries();
    WITH closed AS (
        DELETE FROM outbox.deliveries WHERE ctid = ANY (ARRAY(
            SELECT d.ctid FROM unnest(ids, destinations) given (id, destination), LATERAL (
                SELECT ctid, * FROM outbox.deliveries WHERE event_id = given.id OFFSET 0) d
            WHERE given.destination IS NULL OR d.destination = given.destination))
        RETURNING line, destination
    )
    SELECT array_agg(line), array_agg(destination) INTO lines, closed_at FROM closed;
    PERFORM outbox.update_holds(lines, closed_at);

    archived := outbox.archive(ARRAY(
        SELECT ctid FROM outbox.events_pending
        WHERE id = ANY (ARRAY(SELECT id FROM unnest(ids, destinations) given (id, destination) WHERE destination IS NULL))
    ), true, NULL::text[], NULL::text, why);

    SELECT jsonb_agg(jsonb_build_object('id', given.id, 'seq', e.seq, 'closed', given.closed, 'discarded', why)) INTO changes
    FROM (SELECT id, array_agg(destination) AS closed FROM unnest(ids, destinations) pair (id, destination) GROUP BY id) given,
    LATERAL (SELECT seq FROM outbox.events_pending WHERE id = given.id LIMIT 1) e;
    PERFORM outbox.update_events(changes);
    RETURN archived + coalesce(jsonb_array_length(changes), 0);
END
$$;
