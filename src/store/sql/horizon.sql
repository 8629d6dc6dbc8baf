-- How far the sequence has got, and who may still commit a number below that. An insert locks the table before it
-- draws its number, so the order of these two steps is what makes the relay's cursor safe.
CREATE OR REPLACE FUNCTION outbox.horizon() RETURNS json LANGUAGE plpgsql AS $$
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
