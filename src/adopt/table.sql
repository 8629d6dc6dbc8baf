-- What `adopt` needs to know about a table, or the names that come close if there is none.
SELECT json_build_object(
    'similar', ARRAY(
        SELECT oid::regclass::text FROM pg_class
        WHERE relkind IN ('r', 'p') AND lower(relname) = lower(btrim(regexp_replace($table, '^.*\.', ''), '"'))
        ORDER BY 1 LIMIT 5),
    'table', (
        SELECT json_build_object(
            'name', format('%s.%I', c.relnamespace::regnamespace, c.relname),
            'obstacle', CASE
                WHEN c.relkind NOT IN ('r', 'p') THEN 'is not a table; name the table that the rows end up in'
                WHEN EXISTS (SELECT FROM pg_class p WHERE p.oid = pg_partition_root(c.oid) AND p.relname = 'events'
                             AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = p.oid AND attname = 'aggregate_key'))
                    THEN 'is an outbox of outboxd already; name the application''s own table'
                WHEN c.relispartition THEN 'is a partition; name its parent'
                WHEN c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid)
                    THEN 'has child tables, whose rows its trigger would miss; adopt each of them'
                WHEN t.oid IS NOT NULL AND a.name IS NULL THEN format(
                    'is adopted by the outbox in another schema; pass --schema %s',
                    (SELECT pronamespace::regnamespace FROM pg_proc WHERE oid = t.tgfoid))
                WHEN NOT pg_has_role(c.relowner, 'USAGE') OR NOT pg_has_role(e.relowner, 'USAGE') THEN format(
                    'belongs to %s and the outbox to %s; connect as a role that is a member of both',
                    c.relowner::regrole, e.relowner::regrole)
            END,
            'undeletable', CASE
                WHEN EXISTS (SELECT FROM pg_constraint WHERE confrelid = c.oid) THEN 'a foreign key refers to it'
                WHEN NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p')
                    THEN 'it has no primary key'
            END,
            'adoption', CASE WHEN a.name IS NOT NULL THEN json_build_object(
                'name', a.name, 'stage', a.stage, 'undelivered', a.undelivered,
                'attached', coalesce(t.tgenabled <> 'D', false)) END,
            'columns', ARRAY(
                SELECT json_build_object(
                    'name', attname,
                    'sql', quote_ident(attname),
                    'type_name', format_type(atttypid, atttypmod),
                    'kind', CASE coalesce(nullif(y.typbasetype, 0), y.oid)::regtype::text
                        WHEN 'smallint' THEN 'integer' WHEN 'integer' THEN 'integer' WHEN 'bigint' THEN 'integer'
                        WHEN 'boolean' THEN 'boolean' WHEN 'bytea' THEN 'bytes'
                        WHEN 'timestamp with time zone' THEN 'instant'
                        WHEN 'timestamp without time zone' THEN 'local_time'
                        ELSE 'other' END,
                    'counter', attidentity <> '' OR EXISTS (
                        SELECT FROM pg_attrdef WHERE (adrelid, adnum) = (c.oid, attnum)
                        AND pg_get_expr(adbin, adrelid) LIKE 'nextval(%'),
                    'primary_key', EXISTS (
                        SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p' AND conkey = ARRAY[attnum]),
                    'fixed', attgenerated <> '' OR EXISTS (
                        SELECT FROM pg_partitioned_table WHERE partrelid = c.oid AND attnum = ANY (partattrs)),
                    'checks', ARRAY(
                        SELECT json_build_array(conname, pg_get_expr(conbin, conrelid)) FROM pg_constraint
                        WHERE conrelid = c.oid AND contype = 'c' AND attnum = ANY (conkey)))
                FROM pg_attribute JOIN pg_type y ON y.oid = atttypid
                WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum))
        FROM pg_class c
        JOIN pg_class e ON e.oid = 'outbox.events'::regclass
        LEFT JOIN outbox.adoptions a ON a.source = c.oid
        LEFT JOIN pg_trigger t ON t.tgrelid = c.oid AND t.tgname = 'outboxd_forward'
        WHERE c.oid = $oid))
