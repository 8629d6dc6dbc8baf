-- Moves the events at `places` to the history, or deletes them unless `keep`, and returns how many it found. It
-- leaves those that are parked unless `even_parked`. Unlike an UPDATE of their status, it never fails a concurrent
-- statement. The caller has locked the rows, or rolls back if any was not found.
CREATE OR REPLACE FUNCTION outbox.finish(places tid[], even_parked boolean, acked text[], dropped text, discarded text, keep boolean)
RETURNS integer LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    finished integer;
BEGIN
    -- Both halves see the same rows, which is a third cheaper than passing them on with RETURNING.
    WITH kept AS (
        INSERT INTO outbox.events_history (
            id, seq, aggregate_key, created_at, deliver_at, schema_version, attempts, size, event_type, aggregate_type,
            aggregate_id, content_type, headers, payload, payload_bytes, processed_at, delivered_to, status, last_error)
        OVERRIDING SYSTEM VALUE
        SELECT id, seq, aggregate_key, created_at, deliver_at, schema_version, attempts, size, event_type, aggregate_type,
               aggregate_id, content_type, headers, payload, payload_bytes, now(), takers,
               CASE WHEN given_up IS NULL AND takers IS NOT NULL THEN 'PROCESSED' ELSE 'DISCARDED' END,
               CASE WHEN attempts = 0 THEN coalesce(given_up, dropped)
                    ELSE nullif(concat_ws('; ', coalesce(given_up, dropped), last_error), '') END
        FROM outbox.events_pending e, LATERAL (
            -- Until it is parked, these two columns hold whatever its writer put there.
            SELECT CASE WHEN delivered_to IS NULL OR stage <> 'parked' THEN acked
                        WHEN delivered_to @> acked THEN delivered_to ELSE delivered_to || acked END,
                   coalesce(discarded, CASE WHEN discard_reason IS NOT NULL AND stage = 'parked' THEN discard_reason END)
        ) so_far (takers, given_up)
        WHERE keep AND e.ctid = ANY (places)
    )
    DELETE FROM outbox.events_pending WHERE ctid = ANY (places) AND (even_parked OR stage <> 'parked');
    GET DIAGNOSTICS finished = ROW_COUNT;
    RETURN finished;
END
$$;
