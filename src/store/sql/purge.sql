-- Deletes the oldest PROCESSED and DISCARDED events finished more than `age` ago, from `since` on. It names the
-- history's partition, so it cannot touch an undelivered event.
CREATE OR REPLACE FUNCTION outbox.purge(age interval, since timestamptz, max_rows integer) RETURNS json LANGUAGE plpgsql
SET enable_seqscan = off SET enable_sort = off
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_variable
DECLARE
    result json;
BEGIN
    PERFORM pg_advisory_xact_lock('outbox.events_history'::regclass::integer, 0);
    WITH purged AS (
        DELETE FROM outbox.events_history WHERE ctid = ANY (ARRAY(
            -- Large events make a batch shorter, because each is many rows of TOAST.
            SELECT ctid FROM (
                SELECT ctid, size, sum(size) OVER (ORDER BY coalesce(processed_at, created_at) ROWS UNBOUNDED PRECEDING) AS bytes
                FROM outbox.events_history
                WHERE coalesce(processed_at, created_at) BETWEEN since AND now() - age
                ORDER BY coalesce(processed_at, created_at) LIMIT max_rows
            ) oldest WHERE bytes - size < 67108864))
        RETURNING coalesce(processed_at, created_at) AS finished_at
    )
    SELECT json_build_object('deleted', count(*), 'through', max(finished_at)) INTO result FROM purged;
    RETURN result;
END
$$;
