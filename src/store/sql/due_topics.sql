-- The destinations and topics that have a parked event due.
CREATE OR REPLACE FUNCTION outbox.due_topics(low bigint, high bigint) RETURNS json LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_sort = off SET jit = off SET plan_cache_mode = force_generic_plan
SET row_security = off AS $$
BEGIN
    -- One index probe per topic, however many events wait on it.
    RETURN (
        WITH RECURSIVE topics AS (
            (SELECT destination, topic FROM outbox.holds WHERE next_try_at < 'infinity' ORDER BY 1, 2 LIMIT 1)
            UNION ALL
            SELECT next.* FROM topics t, LATERAL (
                SELECT h.destination, h.topic FROM outbox.holds h
                WHERE h.next_try_at < 'infinity' AND (h.destination, h.topic) > (t.destination, t.topic)
                ORDER BY 1, 2 LIMIT 1
            ) next
        )
        SELECT coalesce(json_agg(json_build_array(destination, topic)), '[]') FROM topics t
        WHERE now() >= (
            SELECT h.next_try_at FROM outbox.holds h
            WHERE (h.destination, h.topic) = (t.destination, t.topic) AND h.line BETWEEN low AND high
              AND h.next_try_at < 'infinity' AND h.next_try_at <= now()
            ORDER BY h.next_try_at LIMIT 1));
END
$$;
