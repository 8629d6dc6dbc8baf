-- Follows edits made by hand in the given lines: drops the deliveries of events that are gone, and revives the DEAD
-- ones of events that were set to PENDING.
CREATE OR REPLACE FUNCTION outbox.repair(lines bigint[]) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_nestloop = off SET enable_mergejoin = off
SET jit = off SET plan_cache_mode = force_generic_plan SET row_security = off AS $$
DECLARE
    outcomes outbox.outcome[];
BEGIN
    PERFORM outbox.lock_deliveries();
    -- The limit keeps the call short, and is shared out so that a long line hides no other's head. What is left
    -- heads its line next, and is repaired then.
    outcomes := ARRAY(
        SELECT (event_id, seq, line, destination, CASE WHEN status IS NULL THEN 'void' ELSE 'changed' END,
                NULL, NULL, NULL, NULL, NULL, NULL)::outbox.outcome
        FROM (
            SELECT d.*, (SELECT e.status FROM outbox.events_pending e WHERE e.id = d.event_id AND e.seq = d.seq) AS status
            FROM outbox.holds h, LATERAL (
                SELECT * FROM outbox.deliveries d WHERE d.line = h.line AND d.destination = h.destination
                ORDER BY d.seq LIMIT 1 + 10000 / cardinality(lines)
            ) d
            WHERE h.line = ANY (lines)
        ) d
        WHERE status IS NULL OR (status = 'PENDING' AND next_try_at = 'infinity'));

    UPDATE outbox.deliveries SET attempts = 0, reason = NULL, next_try_at = now()
    WHERE event_id = ANY (ARRAY(SELECT id FROM unnest(outcomes) WHERE kind = 'changed')) AND next_try_at = 'infinity';
    -- An event finished by hand can be set back to PENDING by hand, and must then find the fast path.
    UPDATE outbox.events_history SET stage = 'ready'
    WHERE id = ANY (ARRAY(SELECT id FROM unnest(outcomes) WHERE kind = 'void')) AND stage <> 'ready';
    PERFORM outbox.conclude(outcomes, true);
    -- A hold can also outlive the last delivery of its line, and would then stop every read of its topic.
    PERFORM outbox.update_holds(ARRAY(
        SELECT (event_id, seq, line, destination, 'changed', NULL, NULL, NULL, NULL, NULL, NULL)::outbox.outcome
        FROM outbox.holds WHERE line = ANY (lines)));
END
$$;
