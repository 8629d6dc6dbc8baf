-- Whatever keeps vacuum from removing dead rows. It never reads a query's text, which may hold a payload.
WITH holders AS (
    SELECT format('the transaction of process %s (role %s, application "%s")', pid, usename, application_name) AS what,
           xact_start AS since, greatest(age(backend_xmin), age(backend_xid)) AS transactions, xact_start IS NULL AS hidden,
           format('have its owner end it, or roll it back with: SELECT pg_terminate_backend(%s);', pid) AS fix
    FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid() AND num_nonnulls(backend_xmin, backend_xid) > 0
      AND usesysid IS NOT NULL
    UNION ALL
    SELECT format('the prepared transaction %L', gid), prepared, age(transaction), false,
           format('have its coordinator finish it, or else: ROLLBACK PREPARED %L;', gid)
    FROM pg_prepared_xacts WHERE database = current_database()
    UNION ALL
    SELECT format('the replication slot %s', slot_name), NULL, age(xmin), false,
           'end the long query on its standby, or drop the slot if the standby is gone'
    FROM pg_replication_slots WHERE xmin IS NOT NULL
)
SELECT json_build_object(
    'holders', ARRAY(
        SELECT json_build_object(
            'what', what, 'seconds', abs(extract(epoch FROM now() - since))::bigint, 'transactions', transactions, 'fix', fix)
        FROM holders WHERE extract(epoch FROM now() - since) >= $seconds OR (since IS NULL AND transactions >= $xids)
        ORDER BY transactions DESC LIMIT 10),
    'hidden', (SELECT count(*) FROM holders WHERE hidden))
