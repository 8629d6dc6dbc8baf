-- The kinds of event at both ends of the ready ones, among those set aside, and in the latest history.
-- Each part is a bounded walk of one index.
SELECT coalesce(json_agg(kinds), '[]') FROM (
    SELECT event_type, aggregate_type, schema_version, bool_or(waits) AS waits FROM (
        (SELECT event_type, aggregate_type, schema_version, true AS waits FROM outbox.events_pending
         WHERE stage = 'ready' AND status = 'PENDING' ORDER BY seq LIMIT 10000)
        UNION ALL
        (SELECT event_type, aggregate_type, schema_version, true FROM outbox.events_pending
         WHERE stage = 'ready' AND status = 'PENDING' ORDER BY seq DESC LIMIT 10000)
        UNION ALL
        (SELECT event_type, aggregate_type, schema_version, true FROM outbox.events_pending
         WHERE (stage <> 'ready' OR status <> 'PENDING') AND status = 'PENDING' ORDER BY seq DESC LIMIT 10000)
        UNION ALL
        (SELECT event_type, aggregate_type, schema_version, true FROM outbox.events_pending
         WHERE (stage <> 'ready' OR status <> 'PENDING') AND status = 'DEAD' ORDER BY seq DESC LIMIT 10000)
        UNION ALL
        (SELECT event_type, aggregate_type, schema_version, false FROM outbox.events_history
         ORDER BY coalesce(processed_at, created_at) DESC LIMIT 10000)
    ) recent
    WHERE octet_length(event_type) <= 1024 AND octet_length(aggregate_type) <= 1024
    GROUP BY 1, 2, 3 ORDER BY waits DESC, 1, 2, 3 LIMIT $limit
) kinds
