-- Opens the cursor `events` on the next ready events after `after` that `destinations` may lack, less those in `skip`.
-- `low` and `high` bound the aggregate keys of the relay's lanes. Rows that a function returned would be stored whole
-- first, in memory that the server takes from the kernel anew for each call.
--
-- `writers` are transactions that the relay's cursor has passed, and `floors` where it must go back to for each. Being
-- STABLE, all the statements here share one snapshot, so a writer's events are seen exactly if it counts as ended.
--
-- It returns which writers have `ended`, and the number that it looked `through`, which is NULL for the end. With a
-- `span` it looks at no more numbers than that, because it may have to step over another destination's long backlog.
--
-- If the sequence is below what the relay knows was `drawn`, it has been set back, and the read brings nothing.
CREATE OR REPLACE FUNCTION outbox.read_ready(
    low bigint, high bigint, after bigint, writers xid8[], floors bigint[], destinations text[], skip int8multirange,
    drawn bigint, span bigint, max_rows integer, max_bytes bigint
) RETURNS json LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_sort = off AS $$
#variable_conflict use_variable
DECLARE
    events refcursor := 'events';
    ended bigint[];
    through bigint;
    first_seq bigint;
    last_seq bigint;
    found_rows bigint;
    found_bytes bigint;
    may_be_held boolean;
BEGIN
    IF writers <> '{}' THEN
        SELECT array_agg(writer::text::bigint), least(after, min(floor)) INTO ended, after
        FROM unnest(writers, floors) passed (writer, floor) WHERE pg_visible_in_snapshot(writer, pg_current_snapshot());
    END IF;
    IF span IS NOT NULL THEN
        SELECT least(e.seq, 9223372036854775807 - span) + span INTO through FROM outbox.events_pending e
        WHERE e.stage = 'ready' AND e.seq > after ORDER BY e.seq LIMIT 1;
    END IF;

    SELECT min(e.seq), max(e.seq), count(*), sum(e.size) INTO first_seq, last_seq, found_rows, found_bytes
    FROM (
        SELECT e.seq, e.size FROM outbox.events_pending e
        WHERE e.stage = 'ready' AND e.seq > after AND e.seq <= coalesce(through, 9223372036854775807)
          AND e.aggregate_key BETWEEN low AND high AND (e.seq >= upper(skip) OR NOT e.seq <@ skip)
          AND outbox.is_for(e.status, e.waiting_for, destinations)
        ORDER BY e.seq LIMIT max_rows
    ) e;
    -- Most polls find nothing, and this is much cheaper to start than the plan below.
    IF first_seq IS NULL THEN
        OPEN events NO SCROLL FOR SELECT WHERE false;
        RETURN json_build_object('ended', ended, 'through', through);
    END IF;
    IF (SELECT last_value FROM outbox.events_seq_seq) < drawn THEN
        OPEN events NO SCROLL FOR SELECT WHERE false;
        RETURN json_build_object('is_sequence_set_back', true);
    END IF;
    IF found_bytes > max_bytes THEN
        SELECT e.seq INTO last_seq
        FROM (
            SELECT e.seq, sum(e.size) OVER (ORDER BY e.seq ROWS UNBOUNDED PRECEDING) AS total
            FROM outbox.events_pending e
            WHERE e.stage = 'ready' AND e.seq >= first_seq AND e.aggregate_key BETWEEN low AND high AND NOT e.seq <@ skip
              AND outbox.is_for(e.status, e.waiting_for, destinations)
        ) e
        WHERE e.total >= max_bytes LIMIT 1;
    END IF;
    IF found_rows = max_rows OR found_bytes > max_bytes THEN
        through := last_seq;
    END IF;

    -- Looking for any hold at all would walk over every released one that an old snapshot keeps alive.
    may_be_held := pg_relation_size('outbox.holds') > 0;
    OPEN events NO SCROLL FOR
    SELECT e.ctid, loaded.*, e.parked_for IS NOT NULL AS is_parked_elsewhere,
           -- In the same snapshot as the events, and never cached: anyone may change a hold at any moment.
           CASE WHEN may_be_held THEN (
               SELECT string_agg(h.destination COLLATE "default", ',') FROM outbox.holds h
               WHERE h.line = e.aggregate_key AND h.seq <= e.seq)
           END AS held_at
    FROM outbox.events_pending e, outbox.loaded(e) loaded
    WHERE e.stage = 'ready' AND e.seq BETWEEN first_seq AND last_seq AND e.aggregate_key BETWEEN low AND high
      AND (e.seq >= upper(skip) OR NOT e.seq <@ skip) AND outbox.is_for(e.status, e.waiting_for, destinations)
    ORDER BY e.seq LIMIT max_rows;
    RETURN json_build_object('ended', ended, 'through', through);
END
$$;
