-- Follows what was done by hand to the events of these lines. It drops the deliveries of events that are gone, revives
-- the DEAD ones of events that were set to PENDING, and forgets acknowledgements of content that was edited since.
CREATE OR REPLACE FUNCTION outbox.repair(lines bigint[]) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_memoize = off AS $$
#variable_conflict use_variable
DECLARE
    revived jsonb;
BEGIN
    PERFORM outbox.lock_deliveries();
    WITH fronts AS MATERIALIZED (
        -- The limit keeps the call short, and is shared out so that a long line hides no other's head. What is left
        -- heads its line next, and is repaired then.
        SELECT d.*, e.status,
               -- The events behind an edited one go again too, so that an aggregate's last copy is its newest.
               bool_or(d.acked_at IS NOT NULL AND d.acked_edits IS DISTINCT FROM e.edits)
                   OVER (PARTITION BY d.line, d.destination ORDER BY d.seq) AS is_outdated
        FROM outbox.holds h, LATERAL (
            SELECT d.ctid AS place, d.* FROM outbox.deliveries d WHERE d.line = h.line AND d.destination = h.destination
            ORDER BY d.seq LIMIT 1 + 20000 / cardinality(lines)
        ) d
        LEFT JOIN LATERAL (
            -- `+ 0` keeps the planner off the indexes on seq.
            SELECT e.status, coalesce(e.edits, 0) AS edits FROM outbox.events_pending e WHERE e.id = d.event_id AND e.seq + 0 = d.seq
        ) e ON true
        WHERE h.line = ANY (lines)
    ), orphans AS (
        DELETE FROM outbox.deliveries WHERE ctid = ANY (ARRAY(SELECT place FROM fronts WHERE status IS NULL))
    ), fresh_starts AS (
        UPDATE outbox.deliveries SET attempts = 0, reason = NULL, remedy = NULL, next_try_at = now(), acked_at = NULL, acked_edits = NULL
        WHERE ctid = ANY (ARRAY(
            SELECT place FROM fronts
            WHERE (status = 'PENDING' AND next_try_at = 'infinity') OR (status IS NOT NULL AND is_outdated AND acked_at IS NOT NULL)))
        RETURNING event_id
    )
    SELECT jsonb_agg(e) INTO revived FROM (
        SELECT id, seq FROM outbox.events_pending WHERE id = ANY (ARRAY(SELECT event_id FROM fresh_starts)) FOR UPDATE SKIP LOCKED) e;

    PERFORM outbox.update_holds(array_agg(line), array_agg(destination)) FROM outbox.holds WHERE line = ANY (lines);
    PERFORM outbox.update_events(revived);
END
$$;
