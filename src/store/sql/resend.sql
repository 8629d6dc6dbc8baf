-- Sends finished events again under the same ID, as copies at the end of the line that keep their sequence
-- number on the wire. It skips an ID that is already
-- waiting, and the destinations that did take a DISCARDED event.
CREATE OR REPLACE FUNCTION outbox.resend(ids uuid[], seqs bigint[], at_destination text) RETURNS uuid[] LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    resent uuid[];
BEGIN
    WITH copies AS (
        -- deliver_at makes its lag count from now.
        INSERT INTO outbox.events (
            id, created_at, deliver_at, schema_version, event_type, aggregate_type, aggregate_id, content_type, headers,
            payload, payload_bytes, only_to, not_to, original_seq)
        SELECT h.id, h.created_at, now(), h.schema_version, h.event_type, h.aggregate_type, h.aggregate_id, h.content_type,
               h.headers, h.payload, h.payload_bytes, at_destination,
               CASE WHEN h.status = 'DISCARDED' AND at_destination IS NULL THEN h.delivered_to END,
               -- A resend keeps created_at, so the first row with that time is the original.
               (SELECT min(coalesce(o.original_seq, o.seq)) FROM outbox.events_history o WHERE o.id = h.id AND o.created_at = h.created_at)
        FROM (SELECT * FROM unnest(ids, seqs) wanted (id, seq) ORDER BY seq) wanted,
        -- `+ 0` keeps the planner on the index by ID.
        LATERAL (SELECT * FROM outbox.events_history h WHERE h.id = wanted.id AND h.seq + 0 = wanted.seq LIMIT 1) h
        ON CONFLICT DO NOTHING
        RETURNING id
    )
    SELECT coalesce(array_agg(id), '{}') INTO resent FROM copies;
    RETURN resent;
END
$$;
