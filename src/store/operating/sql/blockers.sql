-- The transactions that have locked the row of an event that has been sent, and so keep it from being marked.
SELECT coalesce(json_agg(blockers), '[]') FROM (
    SELECT a.pid, a.usename AS role, a.application_name AS application, p.gid AS prepared,
           count(DISTINCT e.id) AS events, min(e.id::text) AS example
    FROM (SELECT event_id FROM outbox.deliveries WHERE acked_at IS NOT NULL AND reason IS NOT NULL LIMIT 1000) d,
    LATERAL (SELECT id, xmax FROM outbox.events_pending WHERE id = d.event_id LIMIT 1) e,
    LATERAL (
        -- A row's xmax names its locker, unless several share the lock or it was taken in a savepoint. Then every
        -- transaction that has locked rows of the table may be the one.
        SELECT DISTINCT own.pid, own.transactionid FROM pg_locks own
        WHERE own.locktype = 'transactionid' AND own.mode = 'ExclusiveLock' AND own.granted
          AND (own.transactionid = e.xmax OR (
              NOT EXISTS (SELECT FROM pg_locks WHERE transactionid = e.xmax AND mode = 'ExclusiveLock')
              AND EXISTS (SELECT FROM pg_locks l WHERE l.virtualtransaction = own.virtualtransaction
                          AND l.relation = 'outbox.events_pending'::regclass AND l.mode = 'RowShareLock')))
    ) locker
    LEFT JOIN pg_stat_activity a ON a.pid = locker.pid
    LEFT JOIN pg_prepared_xacts p ON p.transaction = locker.transactionid
    WHERE (a.datname = current_database() AND a.application_name <> 'outboxd') OR p.database = current_database()
    GROUP BY 1, 2, 3, 4 ORDER BY events DESC LIMIT 10
) blockers
