-- What a relay reads, and how it marks it. These are functions so that the server caches their plans, with no
-- prepared statement for a pooler to lose. `low` and `high` bound the aggregate keys of the relay's lanes.
--
-- A read opens the cursor `jobs`, which the relay fetches from, a little at a time, in the same message. Rows that a
-- function returned would be stored whole first, in memory that the server takes from the kernel anew for each call.
-- Each row is the event's ctid, its outbox.job, and then:
--   from the fast path   the destinations at which an earlier event of its aggregate is parked
--   from the slow path   its delivery's line, attempts and topic
-- A ctid or a time goes as the bytes of its binary form, which are much cheaper to write and to read than its text.
-- Relays take columns by position, so a later schema adds any at the very end of a row, and none to outbox.job.

-- An event as a relay loads it. One that is too large comes without its bulk. It is inlined into its callers.
CREATE FUNCTION outbox.job(e outbox.events_pending) RETURNS TABLE (
    seq bigint, id uuid, aggregate_key bigint, size integer, event_type text, aggregate_type text, aggregate_id text,
    schema_version integer, content_type text, created_at bytea, deliver_at bytea, headers jsonb, payload json,
    payload_bytes bytea, too_large text, only_to text, not_to text
) LANGUAGE sql STABLE AS $$
    SELECT e.seq, e.id, e.aggregate_key, e.size,
           CASE WHEN e.too_large IS NULL THEN e.event_type ELSE left(e.event_type, 255) END,
           CASE WHEN e.too_large IS NULL THEN e.aggregate_type ELSE left(e.aggregate_type, 255) END,
           CASE WHEN e.too_large IS NULL THEN e.aggregate_id ELSE '' END,
           e.schema_version, CASE WHEN e.too_large IS NULL THEN e.content_type END,
           timestamptz_send(e.created_at), timestamptz_send(e.deliver_at),
           CASE WHEN e.too_large IS NULL THEN e.headers END, CASE WHEN e.too_large IS NULL THEN e.payload END,
           CASE WHEN e.too_large IS NULL THEN e.payload_bytes END,
           e.too_large, e.only_to, array_to_string(e.not_to, ',')
$$;

-- The next events of the fast path after `after`, less those that the relay already holds. Being STABLE, all its
-- statements see the same events.
CREATE FUNCTION outbox.read_ready(low bigint, high bigint, after bigint, skip int8multirange, max_rows integer, max_bytes bigint)
RETURNS SETOF void LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_sort = off SET jit = off SET plan_cache_mode = force_generic_plan
SET row_security = off AS $$
DECLARE
    jobs refcursor := 'jobs';
    first_seq bigint;
    last_seq bigint;
    bytes bigint;
BEGIN
    SELECT min(e.seq), max(e.seq), sum(e.size) INTO first_seq, last_seq, bytes
    FROM (
        SELECT e.seq, e.size FROM outbox.events_pending e
        WHERE e.stage = 'ready' AND e.status = 'PENDING' AND e.seq > after AND e.aggregate_key BETWEEN low AND high
          AND (e.seq >= upper(skip) OR NOT e.seq <@ skip)
        ORDER BY e.seq LIMIT max_rows
    ) e;
    -- Most polls find nothing, and this is much cheaper to start than the plan below.
    IF first_seq IS NULL THEN
        OPEN jobs NO SCROLL FOR SELECT WHERE false;
        RETURN;
    END IF;
    IF bytes > max_bytes THEN
        SELECT e.seq INTO last_seq
        FROM (
            SELECT e.seq, sum(e.size) OVER (ORDER BY e.seq ROWS UNBOUNDED PRECEDING) AS total
            FROM outbox.events_pending e
            WHERE e.stage = 'ready' AND e.status = 'PENDING' AND e.seq >= first_seq AND e.aggregate_key BETWEEN low AND high
              AND NOT e.seq <@ skip
        ) e
        WHERE e.total >= max_bytes LIMIT 1;
    END IF;

    OPEN jobs NO SCROLL FOR
    SELECT tidsend(e.ctid), job.*,
           -- In the same snapshot as the events, and never cached: anyone may change a hold at any moment.
           CASE WHEN (SELECT true FROM outbox.holds h WHERE h.line BETWEEN low AND high ORDER BY h.line LIMIT 1) THEN
               (SELECT string_agg(h.destination COLLATE "default", ',') FROM outbox.holds h WHERE h.line = e.aggregate_key AND h.seq < e.seq)
           END
    FROM outbox.events_pending e, outbox.job(e) job
    WHERE e.stage = 'ready' AND e.status = 'PENDING' AND e.seq BETWEEN first_seq AND last_seq
      AND e.aggregate_key BETWEEN low AND high AND (e.seq >= upper(skip) OR NOT e.seq <@ skip)
    ORDER BY e.seq LIMIT max_rows;
END
$$;

-- Closes the deliveries of the events at `places`, or fails if any is for another destination. It is part of outbox.mark,
-- whose lock and planner settings it relies on.
CREATE FUNCTION outbox.close_last_deliveries(places tid[], at_destination text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    closing tid[];
    lines bigint[];
    are_last boolean;
BEGIN
    SELECT array_agg(d.ctid), array_agg(DISTINCT d.line), bool_and(d.destination = at_destination COLLATE "C")
    INTO closing, lines, are_last
    FROM outbox.deliveries d WHERE d.event_id = ANY (ARRAY(SELECT id FROM outbox.events_pending WHERE ctid = ANY (places)));
    IF are_last IS NOT TRUE THEN
        RAISE serialization_failure;
    END IF;
    DELETE FROM outbox.deliveries WHERE ctid = ANY (closing);
    PERFORM outbox.update_holds(ARRAY(
        SELECT (NULL, NULL, unnest(lines), at_destination, 'changed', NULL, NULL, NULL, NULL, NULL, NULL)::outbox.outcome));
END
$$;

-- Finishes events that a relay has delivered: PROCESSED, or DISCARDED when nobody took them. They all come from the
-- fast path, or else they are all `parked` and one destination has acknowledged them. `places` are where they were
-- read, rising, and `ids` their IDs end to end, in the same order. A place, an ID and a sequence number can each come
-- to name another event, so all three must match.
CREATE FUNCTION outbox.mark(places tid[], ids bytea, seqs int8multirange, parked boolean, acked text[], reason text, keep boolean)
RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
SET row_security = off AS $$
BEGIN
    IF parked THEN
        PERFORM outbox.lock_deliveries();
    END IF;
    -- What this checks stays true: the caller's snapshot keeps vacuum from giving any of these places to another row.
    IF ids = (SELECT string_agg(uuid_send(id), '') FROM outbox.events_pending WHERE ctid = ANY (places) AND seq <@ seqs) THEN
        BEGIN
            IF parked THEN
                PERFORM outbox.close_last_deliveries(places, acked[1]);
            END IF;
            IF outbox.finish(places, parked, acked, reason, NULL, keep) = cardinality(places) THEN
                RETURN;
            END IF;
            RAISE serialization_failure;
        EXCEPTION WHEN serialization_failure OR unique_violation THEN
            NULL;
        END;
    END IF;

    -- Some still wait for another destination, or have been moved, parked or finished meanwhile. The acknowledgements
    -- count all the same.
    PERFORM outbox.lock_deliveries();
    PERFORM outbox.conclude(ARRAY(
        SELECT (e.id, e.seq, coalesce(delivery.line, e.aggregate_key), answer.destination, answer.kind,
                NULL, NULL, NULL, reason, NULL, NULL)::outbox.outcome
        FROM outbox.events_pending e
        CROSS JOIN (SELECT unnest(acked), 'acked' UNION ALL SELECT NULL, 'dropped' WHERE reason IS NOT NULL) answer (destination, kind)
        LEFT JOIN LATERAL (
            SELECT d.line FROM outbox.deliveries d
            WHERE d.event_id = e.id AND d.seq + 0 = e.seq AND d.destination || '' = answer.destination LIMIT 1
        ) delivery ON true
        WHERE e.id = ANY (ARRAY(SELECT encode(substr(ids, start, 16), 'hex')::uuid FROM generate_series(1, length(ids), 16) start))
          AND e.seq <@ seqs), keep);
END
$$;

-- How far the sequence has got, and who may still commit a number below that. An insert locks the table before it
-- draws its number, so the order of these two steps is what makes the relay's cursor safe.
CREATE FUNCTION outbox.horizon() RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    last_seq bigint := coalesce(pg_sequence_last_value('outbox.events_seq_seq'), 0);
    next_xid bigint := pg_snapshot_xmax(pg_current_snapshot())::text;
BEGIN
    RETURN json_build_object(
        'last_seq', last_seq,
        -- After either changes, the sequence may have gone back.
        'epoch', concat(pg_postmaster_start_time(), ' ', pg_relation_filenode('outbox.events_seq_seq')),
        'writers', (
            SELECT coalesce(json_object_agg(virtualtransaction, xid), '{}')
            FROM (
                -- The oldest of a transaction's IDs is its own, widened here to 64 bits; the rest are savepoints.
                SELECT virtualtransaction,
                       min(next_xid + 2147483648 - ((next_xid + 2147483648 - transactionid::text::bigint) & 4294967295))
                           FILTER (WHERE mode = 'ExclusiveLock' AND granted) AS xid
                FROM pg_locks GROUP BY virtualtransaction
                HAVING bool_or(relation = 'outbox.events'::regclass AND mode = 'RowExclusiveLock'
                               AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
            ) writers));
END
$$;

-- The destinations and topics that have a parked event due.
CREATE FUNCTION outbox.due_topics(low bigint, high bigint) RETURNS json LANGUAGE plpgsql STABLE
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

-- The parked events that are due at one destination and topic, each with those that wait behind it, less the
-- lines that the relay already holds. No event of the fast path is at or below `floor`.
CREATE FUNCTION outbox.read_parked(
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

-- The sequence number of the oldest event on the fast path. Being STABLE, it sees what its caller sees.
CREATE FUNCTION outbox.first_ready(low bigint, high bigint, floor bigint) RETURNS bigint LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_sort = off SET jit = off SET plan_cache_mode = force_generic_plan
SET row_security = off AS $$
BEGIN
    RETURN coalesce((
        SELECT seq FROM outbox.events_pending
        WHERE stage = 'ready' AND status = 'PENDING' AND seq > floor AND aggregate_key BETWEEN low AND high
        ORDER BY seq LIMIT 1), 9223372036854775807);
END
$$;
