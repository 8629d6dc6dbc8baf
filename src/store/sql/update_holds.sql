-- Makes outbox.holds name the first delivery of each of these lines, at the destination in the same position.
CREATE OR REPLACE FUNCTION outbox.update_holds(lines bigint[], destinations text[]) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_memoize = off AS $$
BEGIN
    WITH heads AS MATERIALIZED (
        SELECT touched.*, head.*
        FROM (SELECT DISTINCT line, destination COLLATE "C" FROM unnest(lines, destinations) given (line, destination)) touched
        LEFT JOIN LATERAL (
            SELECT d.seq, d.next_try_at, d.event_id, d.topic FROM outbox.deliveries d
            WHERE d.line = touched.line AND d.destination = touched.destination ORDER BY d.seq LIMIT 1
        ) head ON true
    ), emptied AS (
        DELETE FROM outbox.holds WHERE ctid = ANY (ARRAY(
            SELECT (SELECT h.ctid FROM outbox.holds h WHERE (h.line, h.destination) = (heads.line, heads.destination))
            FROM heads WHERE seq IS NULL))
    )
    INSERT INTO outbox.holds AS h (line, destination, seq, next_try_at, event_id, topic)
    SELECT * FROM heads WHERE seq IS NOT NULL
    ON CONFLICT (line, destination) DO UPDATE
    SET (seq, next_try_at, event_id, topic) = (excluded.seq, excluded.next_try_at, excluded.event_id, excluded.topic)
    WHERE (h.seq, h.next_try_at, h.event_id, h.topic) <> (excluded.seq, excluded.next_try_at, excluded.event_id, excluded.topic);
END
$$;
