-- Each adoption with its health, as a JSON array. Counts stop at 100,000.
CREATE OR REPLACE FUNCTION outbox.adoption_health() RETURNS json LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN (
        SELECT coalesce(json_agg(json_build_object(
            'name', a.name,
            'table', gap.repair,
            'backfilling', a.stage <> 'forwarding',
            'queued', queued.count,
            'kept', kept.count,
            'oldest_age_seconds', greatest(extract(epoch FROM now() - least(queued.since, kept.since)), 0),
            'problem', coalesce(gap.cause, unmet.cause, CASE
                WHEN kept.count > 0 THEN format('rows that its mapping cannot read are kept, and not delivered (SQLSTATE %s)', kept.failure)
                WHEN a.stage <> 'forwarding' AND NOT EXISTS (
                    SELECT FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1
                    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
                    AND (classid::bigint << 32 | objid::bigint) = outbox.adoption_lock(a.name))
                THEN 'its backfill was interrupted, and new rows wait for it' END)
        ) ORDER BY a.name), '[]')
        FROM outbox.adoptions a, outbox.adoption_gap(a) gap,
        LATERAL (SELECT count(*), min(queued_at) AS since
                 FROM (SELECT queued_at FROM outbox.adoption_queue WHERE name = a.name ORDER BY place LIMIT 100000) head) queued,
        LATERAL (SELECT count(*), min(kept_at) AS since, min(failure) AS failure
                 FROM (SELECT kept_at, failure FROM outbox.adoption_failures WHERE name = a.name ORDER BY place LIMIT 100000) head) kept,
        LATERAL (
            SELECT min(CASE
                WHEN attname IS NULL THEN format('its column %I has been renamed or dropped', need.column)
                WHEN need.binary <> (base IN ('bytea'::regtype, 'oid'::regtype))
                    THEN format('its column %I has changed its type', need.column)
                WHEN EXISTS (SELECT FROM pg_enum WHERE enumtypid = base)
                     AND NOT need.labels <@ ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = base)
                    THEN format('a value of its column %I has been renamed', need.column)
                WHEN need.checks IS NOT NULL AND EXISTS (
                    SELECT FROM pg_constraint WHERE conrelid = a.source AND contype = 'c' AND attnum = ANY (conkey)
                    -- Reading an expression waits for any migration of the table, so known ones are passed over.
                    AND CASE WHEN oid <> ALL (need.check_oids) THEN pg_get_expr(conbin, conrelid) <> ALL (need.checks) END)
                    THEN format('a constraint on its column %I has changed, so rows may go unmarked', need.column)
            END) AS cause
            FROM jsonb_to_recordset(a.needs) need ("column" text, "binary" boolean, labels text[], checks text[], check_oids oid[])
            LEFT JOIN pg_attribute ON attrelid = a.source AND attname = need.column
            LEFT JOIN LATERAL (SELECT coalesce(nullif(typbasetype, 0), oid) FROM pg_type WHERE oid = atttypid) type (base) ON true
        ) unmet);
END
$$;
