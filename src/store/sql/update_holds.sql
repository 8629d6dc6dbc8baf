-- Makes outbox.holds name the first delivery of each line that `outcomes` touch.
CREATE OR REPLACE FUNCTION outbox.update_holds(outcomes outbox.outcome[]) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_nestloop = off SET enable_mergejoin = off
SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    WITH heads AS MATERIALIZED (
        SELECT touched.*, head.*
        FROM (SELECT DISTINCT line, destination FROM unnest(outcomes)) touched
        LEFT JOIN LATERAL (
            SELECT d.seq, d.next_try_at, d.event_id, d.topic FROM outbox.deliveries d
            WHERE d.line = touched.line AND d.destination = touched.destination ORDER BY d.seq LIMIT 1
        ) head ON true
    ), emptied AS (
        DELETE FROM outbox.holds h USING heads
        WHERE h.line = ANY (ARRAY(SELECT line FROM heads WHERE seq IS NULL))
          AND (h.line, h.destination) = (heads.line, heads.destination) AND heads.seq IS NULL
    )
    INSERT INTO outbox.holds AS h (line, destination, seq, next_try_at, event_id, topic)
    SELECT * FROM heads WHERE seq IS NOT NULL
    ON CONFLICT (line, destination) DO UPDATE
    SET (seq, next_try_at, event_id, topic) = (excluded.seq, excluded.next_try_at, excluded.event_id, excluded.topic)
    WHERE (h.seq, h.next_try_at, h.event_id, h.topic) <> (excluded.seq, excluded.next_try_at, excluded.event_id, excluded.topic);
END
$$;
