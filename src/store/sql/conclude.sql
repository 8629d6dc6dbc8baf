-- Closes the deliveries that `outcomes` end, and brings their lines and events up to date. An event with no
-- delivery left moves to the history, or is deleted unless `keep`. The caller holds the lock.
CREATE OR REPLACE FUNCTION outbox.conclude(outcomes outbox.outcome[], keep boolean) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_nestloop = off SET enable_mergejoin = off
SET jit = off SET plan_cache_mode = force_generic_plan SET work_mem = '32MB' AS $$
DECLARE
    ids uuid[] := ARRAY(SELECT id FROM unnest(outcomes));
    alike record;
BEGIN
    DELETE FROM outbox.deliveries d USING unnest(outcomes) o
    WHERE d.event_id = ANY (ARRAY(SELECT id FROM unnest(outcomes) WHERE kind IN ('acked', 'dropped', 'discarded', 'void')))
      AND (d.event_id, d.seq, d.destination) = (o.id, o.seq, o.destination)
      AND o.kind IN ('acked', 'dropped', 'discarded', 'void');
    PERFORM outbox.update_holds(outcomes);

    FOR alike IN
        WITH news AS MATERIALIZED (
            SELECT o.*, worst.*
            FROM (
                SELECT id, seq, array_agg(destination COLLATE "default") FILTER (WHERE kind = 'acked') AS acked,
                       max(reason) FILTER (WHERE kind = 'dropped') AS dropped,
                       max(reason) FILTER (WHERE kind = 'discarded') AS discarded
                FROM unnest(outcomes) GROUP BY id, seq
            ) o
            LEFT JOIN LATERAL (
                SELECT CASE WHEN d.next_try_at = 'infinity' THEN 'DEAD' ELSE 'PENDING' END AS status, d.attempts, d.reason
                FROM outbox.deliveries d WHERE d.event_id = o.id AND d.seq = o.seq
                ORDER BY 1, d.attempts DESC, d.reason LIMIT 1
            ) worst ON true
        ), unfinished AS (
            UPDATE outbox.events_pending e
            SET status = n.status, attempts = n.attempts, last_error = n.reason,
                delivered_to = CASE WHEN e.delivered_to @> n.acked THEN e.delivered_to ELSE e.delivered_to || n.acked END,
                discard_reason = coalesce(n.discarded, e.discard_reason)
            FROM news n
            WHERE e.id = ANY (ids) AND (e.id, e.seq) = (n.id, n.seq) AND n.status IS NOT NULL
              AND ((e.status, e.attempts, e.last_error) IS DISTINCT FROM (n.status, n.attempts, n.reason)
                   OR n.discarded IS NOT NULL OR NOT coalesce(e.delivered_to, '{}') @> n.acked)
        ), finished AS MATERIALIZED (
            SELECT e.ctid AS place, e.id, e.seq FROM outbox.events_pending e
            WHERE e.id = ANY (ARRAY(SELECT id FROM news WHERE status IS NULL)) FOR UPDATE
        )
        SELECT array_agg(place) AS places, n.acked, n.dropped, n.discarded FROM finished JOIN news n USING (id, seq)
        WHERE n.status IS NULL GROUP BY n.acked, n.dropped, n.discarded
    LOOP
        PERFORM outbox.finish(alike.places, true, alike.acked, alike.dropped, alike.discarded, keep);
    END LOOP;
END
$$;
