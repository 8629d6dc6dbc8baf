-- Makes the bookkeeping of stranded events agree with their deliveries. Where that leaves nothing to say who lacks an
-- event, it starts afresh. The caller holds outbox.lock_deliveries.
CREATE OR REPLACE FUNCTION outbox.restage(ids uuid[]) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_memoize = off AS $$
#variable_conflict use_variable
BEGIN
    UPDATE outbox.events_pending e
    SET waiting_for = CASE WHEN s.waiting_for <> '{}' OR s.parked_for IS NOT NULL THEN s.waiting_for END,
        parked_for = s.parked_for, reroute_at = NULL,
        stage = CASE WHEN s.waiting_for <> '{}' THEN 'ready' WHEN s.parked_for IS NOT NULL THEN 'parked'
                     WHEN e.deliver_at > now() THEN 'delayed' ELSE 'ready' END,
        last_error = CASE WHEN s.waiting_for <> '{}' OR s.parked_for IS NOT NULL THEN
            coalesce(s.reason, outbox.waiting_reason(s.waiting_for), 'it waits for an earlier event of its aggregate, or for its turn') END
    FROM (
        SELECT e.place, parked.*,
               -- A destination whose delivery is gone has yet to come to the event again.
               (SELECT coalesce(jsonb_object_agg(name, jsonb_build_object()), '{}') FROM unnest(e.parked_for) name WHERE name <> '')
                   - coalesce(parked.parked_for, '{}')
                   || CASE WHEN jsonb_typeof(e.waiting_for) = 'object' THEN e.waiting_for ELSE '{}' END AS waiting_for
        FROM (
            SELECT ctid AS place, id, seq, waiting_for, parked_for FROM outbox.events_pending
            WHERE id = ANY (ids) AND outbox.is_stranded(id, stage, waiting_for, parked_for, deliver_at, reroute_at, last_error)
            FOR UPDATE SKIP LOCKED
        ) e, LATERAL (
            SELECT array_agg(d.destination COLLATE "default") AS parked_for, min(d.reason) AS reason
            -- `+ 0` keeps the planner on the index by ID.
            FROM outbox.deliveries d WHERE d.event_id = e.id AND d.seq + 0 = e.seq
        ) parked
    ) s
    WHERE e.ctid = s.place;
END
$$;
