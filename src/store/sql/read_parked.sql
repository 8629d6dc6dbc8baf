-- The parked events that are due at one destination and topic, each with those that wait behind it, less the
-- lines that the relay already holds. No event of the fast path is at or below `floor`.
CREATE OR REPLACE FUNCTION outbox.read_parked(
    low bigint, high bigint, floor bigint, at_destination text, on_topic text, skip bigint[], max_rows integer, max_bytes bigint
) RETURNS SETOF void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET enable_memoize = off SET enable_hashjoin = off
SET enable_mergejoin = off SET jit = off SET plan_cache_mode = force_generic_plan SET row_security = off AS $$
DECLARE
    jobs refcursor := 'jobs';
    lines bigint[];
    orphaned bigint[];
BEGIN
    SELECT array_agg(h.line),
           array_agg(h.line) FILTER (WHERE (SELECT e.seq FROM outbox.events_pending e WHERE e.id = h.event_id) IS DISTINCT FROM h.seq)
    INTO lines, orphaned
    FROM (
        SELECT * FROM outbox.holds h
        WHERE h.destination = at_destination COLLATE "C" AND h.topic = on_topic COLLATE "C" AND h.line BETWEEN low AND high
          AND h.next_try_at < 'infinity' AND h.next_try_at <= now() AND h.line NOT IN (SELECT unnest(skip))
          AND (h.seq < (SELECT outbox.first_ready(low, high, floor)))
        ORDER BY h.next_try_at LIMIT greatest(max_rows / 8, 1)
    ) h;
    IF orphaned IS NOT NULL THEN
        PERFORM outbox.repair(orphaned);
        -- That took the lock on deliveries, which a frozen relay would keep by not reading a large answer.
        OPEN jobs NO SCROLL FOR SELECT WHERE false;
        RETURN;
    END IF;

    OPEN jobs NO SCROLL FOR
    SELECT tidsend(e.ctid), job.*, d.line, d.attempts, d.topic
    FROM (
        SELECT d.line, d.seq, d.attempts, d.topic, e.ctid AS place,
               sum(e.size) OVER (ORDER BY d.seq ROWS UNBOUNDED PRECEDING) - e.size AS bytes_before
        FROM unnest(lines) l (line),
        LATERAL (
            SELECT d.line, d.seq, d.event_id, d.attempts, d.topic,
                   bool_and(d.next_try_at <= now()) OVER (ORDER BY d.seq ROWS UNBOUNDED PRECEDING) AS due
            FROM outbox.deliveries d WHERE d.line = l.line AND d.destination = at_destination COLLATE "C"
            ORDER BY d.seq LIMIT max_rows / cardinality(lines)
        ) d,
        LATERAL (SELECT e.ctid, e.size FROM outbox.events_pending e WHERE e.id = d.event_id AND e.seq = d.seq LIMIT 1) e
        -- Events are parked in any order, so an earlier one of the same aggregate may still be on the fast path.
        WHERE d.due AND d.seq < (SELECT outbox.first_ready(low, high, floor))
    ) d, outbox.events_pending e, outbox.job(e) job
    WHERE d.bytes_before < max_bytes AND e.ctid = d.place
    ORDER BY d.seq;
END
$$;
