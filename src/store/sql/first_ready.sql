-- The sequence number of the oldest event on the fast path. Being STABLE, it sees what its caller sees.
CREATE OR REPLACE FUNCTION outbox.first_ready(low bigint, high bigint, floor bigint) RETURNS bigint LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_sort = off SET jit = off SET plan_cache_mode = force_generic_plan
SET row_security = off AS $$
BEGIN
    RETURN coalesce((
        SELECT seq FROM outbox.events_pending
        WHERE stage = 'ready' AND status = 'PENDING' AND seq > floor AND aggregate_key BETWEEN low AND high
        ORDER BY seq LIMIT 1), 9223372036854775807);
END
$$;
