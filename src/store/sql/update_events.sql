-- Brings events up to date with their deliveries, and archives those that no destination lacks any more. The caller
-- holds outbox.lock_deliveries and has locked the rows. Each of the `changes` has an event's `id` and `seq`, and any of:
--   closed      the destinations that are done with it
--   acked       those of them that acknowledged it
--   dropped     why one of them let it go
--   discarded   why an operator gave it up at one of them
--   route       its waiting_for, should nothing have been recorded for it yet
CREATE OR REPLACE FUNCTION outbox.update_events(changes jsonb) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_memoize = off AS $$
#variable_conflict use_variable
DECLARE
    alike record;
BEGIN
    FOR alike IN
        WITH changed AS MATERIALIZED (
            SELECT e.ctid AS place, c.acked, c.dropped, c.discarded, parked.status, parked.attempts, parked.reason,
                   CASE WHEN NOT e.is_new THEN e.delivered_to END AS delivered_to,
                   CASE WHEN NOT e.is_new THEN e.discard_reason END AS discard_reason,
                   CASE WHEN e.is_new THEN c.route WHEN jsonb_typeof(e.waiting_for) = 'object' THEN e.waiting_for ELSE '{}' END
                       - coalesce(c.closed, '{}') - coalesce(parked.destinations, '{}') AS waiting_for,
                   -- A name whose delivery has been deleted by hand stays, so that outbox.sweep finds it.
                   CASE WHEN e.is_new OR e.parked_for IS NULL OR e.parked_for <@ (c.closed || parked.destinations) THEN parked.destinations
                        ELSE ARRAY(SELECT unnest(e.parked_for || parked.destinations) EXCEPT SELECT unnest(c.closed))
                   END AS parked_for
            FROM jsonb_to_recordset(changes) c (id uuid, seq bigint, closed text[], acked text[], dropped text, discarded text, route jsonb),
            LATERAL (
                SELECT e.ctid, e.waiting_for, e.parked_for, e.delivered_to, e.discard_reason,
                       e.stage <> 'parked' AND e.waiting_for IS NULL AS is_new
                -- `+ 0` keeps the planner off the indexes on seq.
                FROM outbox.events_pending e WHERE e.id = c.id AND e.seq + 0 = c.seq LIMIT 1
            ) e,
            LATERAL (
                SELECT array_agg(d.destination COLLATE "default") AS destinations, coalesce(max(d.attempts), 0) AS attempts,
                       CASE WHEN max(d.next_try_at) = 'infinity' THEN 'DEAD' ELSE 'PENDING' END AS status,
                       coalesce(min(d.reason) FILTER (WHERE d.next_try_at = 'infinity'),
                                min(d.reason) FILTER (WHERE d.attempts > 0), min(d.reason)) AS reason
                FROM outbox.deliveries d WHERE d.event_id = c.id AND d.seq + 0 = c.seq
            ) parked
            WHERE NOT e.is_new OR c.route IS NOT NULL
        ), unfinished AS (
            UPDATE outbox.events_pending e
            SET status = c.status, attempts = c.attempts, waiting_for = c.waiting_for, parked_for = c.parked_for,
                stage = CASE WHEN c.waiting_for = '{}' THEN 'parked' ELSE 'ready' END,
                last_error = coalesce(c.reason, CASE WHEN c.waiting_for <> '{}' THEN outbox.waiting_reason(c.waiting_for) END,
                                      'it waits for an earlier event of its aggregate, or for its turn'),
                delivered_to = CASE WHEN c.delivered_to @> c.acked THEN c.delivered_to ELSE c.delivered_to || c.acked END,
                discard_reason = coalesce(c.discarded, c.discard_reason)
            FROM changed c WHERE e.ctid = c.place AND (c.waiting_for <> '{}' OR c.parked_for IS NOT NULL)
        )
        SELECT array_agg(place) AS ctids, acked, dropped, discarded FROM changed
        WHERE waiting_for = '{}' AND parked_for IS NULL GROUP BY acked, dropped, discarded
    LOOP
        PERFORM outbox.archive(alike.ctids, true, alike.acked, alike.dropped, alike.discarded);
    END LOOP;
END
$$;
