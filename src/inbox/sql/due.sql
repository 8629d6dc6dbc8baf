-- Stored messages whose turn has come, in the order in which to pass them to inbox.receive. Call it about once a
-- second, outside the handler's transaction. The lease only spares other workers the same work: order and
-- deduplication do not rest on it.
CREATE OR REPLACE FUNCTION inbox.due(consumer text, max_messages integer DEFAULT 100, lease interval DEFAULT '10 seconds')
RETURNS TABLE (event_id text, aggregate_type text, aggregate_id text, headers text, payload bytea)
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
    WITH heads AS (
        UPDATE inbox.failures f SET leased_until = now() + lease
        WHERE f.consumer = due.consumer AND f.event_id = ANY (ARRAY(
            SELECT d.event_id FROM inbox.failures d
            WHERE d.consumer = due.consumer AND d.status = 'RETRYING' AND d.retry_at <= now()
              AND (d.leased_until IS NULL OR d.leased_until <= now())
            ORDER BY d.retry_at LIMIT max_messages FOR UPDATE SKIP LOCKED))
        RETURNING f.hold_key, f.position, f.attempts
    )
    -- A row that never failed brings those behind it, so that a released aggregate drains in batches.
    SELECT m.event_id, m.aggregate_type, m.aggregate_id, m.headers::text, m.payload
    FROM heads h, LATERAL (
        SELECT * FROM inbox.failures f WHERE f.hold_key = h.hold_key AND f.position >= h.position ORDER BY f.position
        LIMIT CASE WHEN h.attempts = 0 THEN max_messages / (SELECT count(*) FROM heads) ELSE 1 END
    ) m
    ORDER BY m.position
$$;
