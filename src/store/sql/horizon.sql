-- How far the sequence has got, and who may still commit a number below that. Whoever draws a number first locks the
-- sequence until its transaction ends, so the order of these two steps is what makes the relay's cursor safe.
CREATE OR REPLACE FUNCTION outbox.horizon() RETURNS json LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
#variable_conflict use_variable
DECLARE
    last_seq bigint := coalesce(pg_sequence_last_value('outbox.events_seq_seq'), 0);
    next_xid bigint := pg_snapshot_xmax(pg_current_snapshot())::text;
BEGIN
    RETURN json_build_object(
        'last_seq', last_seq,
        -- After either changes, the sequence may have gone back.
        'epoch', concat(extract(epoch FROM pg_postmaster_start_time()), ' ', pg_relation_filenode('outbox.events_seq_seq')),
        -- Being STABLE, this sees only rows that were committed before the sequence was read.
        'is_behind', coalesce(
            (SELECT true FROM outbox.events_pending WHERE stage = 'ready' AND seq > last_seq ORDER BY seq LIMIT 1),
            (SELECT true FROM outbox.events_pending
             WHERE (stage <> 'ready' OR status <> 'PENDING') AND status IN ('PENDING', 'DEAD') AND seq > last_seq LIMIT 1),
            (SELECT seq > last_seq FROM outbox.events_history ORDER BY coalesce(processed_at, created_at) DESC, seq DESC LIMIT 1),
            false),
        'writers', (
            SELECT coalesce(json_object_agg(virtualtransaction, xid), '{}')
            FROM (
                -- The oldest of a transaction's IDs is its own, widened here to 64 bits; the rest are savepoints.
                SELECT virtualtransaction,
                       min(next_xid + 2147483648 - ((next_xid + 2147483648 - transactionid::text::bigint) & 4294967295))
                           FILTER (WHERE mode = 'ExclusiveLock' AND granted) AS xid
                FROM pg_locks WHERE pid IS DISTINCT FROM pg_backend_pid() GROUP BY virtualtransaction
                HAVING bool_or(relation = 'outbox.events_seq_seq'::regclass AND mode = 'RowExclusiveLock'
                               AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
            ) writers));
END
$$;
