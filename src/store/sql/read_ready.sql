-- The next events of the fast path after `after`, less those that the relay already holds. Being STABLE, all its
-- statements see the same events.
CREATE OR REPLACE FUNCTION outbox.read_ready(low bigint, high bigint, after bigint, skip int8multirange, max_rows integer, max_bytes bigint)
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
