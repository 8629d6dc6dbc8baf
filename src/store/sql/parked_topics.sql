-- The destinations and topics for which events are parked and not DEAD, and whether any in the relay's lanes is due.
CREATE OR REPLACE FUNCTION outbox.parked_topics(low bigint, high bigint) RETURNS json LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_sort = off AS $$
BEGIN
    -- Two index probes per topic, however many events wait on it.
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
        SELECT coalesce(json_agg(json_build_object('destination', destination, 'topic', topic, 'is_due', next_try_at <= now())), '[]')
        FROM topics t, LATERAL (
            SELECT h.next_try_at FROM outbox.holds h
            WHERE (h.destination, h.topic) = (t.destination, t.topic) AND h.line BETWEEN low AND high AND h.next_try_at < 'infinity'
            ORDER BY h.next_try_at LIMIT 1) soonest);
END
$$;
