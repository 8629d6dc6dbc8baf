-- Looks among the next ready events after `after`, up to `until`, for one that `destinations` lack although their
-- cursor has passed it, such as a row that was set back to PENDING by hand. It returns the number that it `found`, and
-- where to go on from.
CREATE OR REPLACE FUNCTION outbox.find_overlooked(
    low bigint, high bigint, after bigint, until bigint, destinations text[], max_rows integer
) RETURNS json LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_sort = off AS $$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT json_build_object('found', min(seq) FILTER (WHERE outbox.is_for(status, waiting_for, destinations)),
                                 'next', CASE WHEN count(*) = max_rows THEN max(seq) END)
        FROM (SELECT seq, status, waiting_for FROM outbox.events_pending
              WHERE stage = 'ready' AND seq > after AND seq <= until AND aggregate_key BETWEEN low AND high
              ORDER BY seq LIMIT max_rows) e);
END
$$;
