-- Opens the cursor `events` on the parked events that are due at one destination and topic, each with those that wait
-- behind it, less the lines in `skip`. It returns no row.
CREATE OR REPLACE FUNCTION outbox.read_parked(
    low bigint, high bigint, at_destination text, on_topic text, skip bigint[], max_rows integer, max_bytes bigint
) RETURNS SETOF void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_memoize = off SET enable_sort = off AS $$
#variable_conflict use_variable
DECLARE
    events refcursor := 'events';
    lines bigint[];
    outdated bigint[];
BEGIN
    SELECT array_agg(h.line), array_agg(h.line) FILTER (WHERE NOT outbox.is_sound(h::outbox.holds))
    INTO lines, outdated
    FROM (
        SELECT * FROM outbox.holds h
        WHERE h.destination = at_destination COLLATE "C" AND h.topic = on_topic COLLATE "C" AND h.line BETWEEN low AND high
          AND h.next_try_at < 'infinity' AND h.next_try_at <= now() AND h.line NOT IN (SELECT unnest(skip))
        ORDER BY h.next_try_at LIMIT greatest(max_rows / 4, 1)
    ) h;
    IF outdated IS NOT NULL THEN
        PERFORM outbox.repair(outdated);
        -- That took the lock on deliveries, which a frozen relay would keep by not reading a large answer.
        OPEN events NO SCROLL FOR SELECT WHERE false;
        RETURN;
    END IF;

    OPEN events NO SCROLL FOR
    SELECT e.ctid, loaded.*, d.line, d.attempts, d.topic, d.acked_edits
    FROM (
        SELECT d.*, e.ctid AS place, sum(e.size) OVER (ORDER BY d.seq ROWS UNBOUNDED PRECEDING) - e.size AS bytes_before
        FROM unnest(lines) l (line),
        LATERAL (
            SELECT d.line, d.seq, d.event_id, d.attempts, d.topic, CASE WHEN d.acked_at IS NOT NULL THEN d.acked_edits END AS acked_edits,
                   bool_and(d.next_try_at <= now()) OVER (ORDER BY d.seq ROWS UNBOUNDED PRECEDING) AS is_due
            FROM outbox.deliveries d WHERE d.line = l.line AND d.destination = at_destination COLLATE "C"
            ORDER BY d.seq LIMIT max_rows / cardinality(lines)
        ) d,
        -- `+ 0` keeps the planner off the indexes on seq.
        LATERAL (SELECT e.ctid, e.size FROM outbox.events_pending e WHERE e.id = d.event_id AND e.seq + 0 = d.seq LIMIT 1) e
        WHERE d.is_due
    ) d, outbox.events_pending e, outbox.loaded(e) loaded
    WHERE d.bytes_before < max_bytes AND e.ctid = d.place
    ORDER BY d.seq;
END
$$;
