-- What `adopt` needs to know about a table. It reads only the catalog.
SELECT json_build_object(
    'oid', c.oid::bigint,
    'name', c.oid::regclass,
    'bare_name', c.relname,
    'partitioned', c.relkind = 'p',
    'owner', c.relowner::regrole,
    'may_own', pg_has_role(c.relowner, 'USAGE'),
    'adopted_in', (SELECT pronamespace::regnamespace FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
                   WHERE tgrelid = c.oid AND tgname = 'outboxd_forward'),
    'updated', pg_stat_get_tuples_updated(c.oid) > 0
        OR EXISTS (SELECT FROM pg_partition_tree(c.oid) WHERE pg_stat_get_tuples_updated(relid) > 0),
    'obstacle', CASE
        WHEN c.relkind NOT IN ('r', 'p') THEN ARRAY['is not a table', 'name the table that the rows end up in']
        WHEN EXISTS (SELECT FROM pg_class p WHERE p.oid = pg_partition_root(c.oid) AND p.relname = 'events'
                     AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = p.oid AND attname = 'aggregate_key'))
            THEN ARRAY['is an outbox of outboxd already', 'name the application''s own table']
        WHEN c.relispartition THEN ARRAY['is a partition', 'name its parent']
        WHEN c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid)
            THEN ARRAY['has child tables, whose rows its trigger would miss', 'adopt each of them']
    END,
    'undeletable', CASE
        WHEN EXISTS (SELECT FROM pg_constraint WHERE confrelid = c.oid) THEN 'a foreign key refers to it'
        WHEN NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p') THEN 'it has no primary key'
    END,
    'checks', ARRAY(SELECT oid::bigint FROM pg_constraint WHERE contype = 'c'
                    AND (conrelid = c.oid OR conrelid IN (SELECT relid FROM pg_partition_tree(c.oid)))),
    'columns', ARRAY(
        SELECT json_build_object(
            'name', attname,
            'number', attnum,
            'sql', quote_ident(attname),
            'type_name', format_type(atttypid, atttypmod),
            'base_type', base::regtype,
            'textual', typcategory IN ('S', 'E'),
            'labels', ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = base),
            'nullable', NOT attnotnull,
            'default', CASE WHEN attgenerated = '' THEN pg_get_expr(adbin, adrelid) END,
            'counter', attidentity <> '' OR coalesce(pg_get_expr(adbin, adrelid) LIKE 'nextval(%', false),
            'in_key', EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p' AND attnum = ANY (conkey)),
            'unique', EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisunique AND indpred IS NULL
                              AND indnkeyatts = 1 AND indkey[0] = attnum),
            'generated', attgenerated <> '',
            'partitions', EXISTS (
                SELECT FROM pg_partitioned_table WHERE attnum = ANY (partattrs) AND partrelid = c.oid
                UNION ALL
                SELECT FROM pg_partition_tree(c.oid) JOIN pg_attribute part ON part.attrelid = relid AND part.attname = a.attname
                JOIN pg_depend ON (classid, objid, objsubid, refobjid, deptype) = ('pg_class'::regclass, relid, part.attnum, relid, 'i')),
            'checks', ARRAY(
                SELECT json_build_array(conname, pg_get_expr(conbin, conrelid)) FROM pg_constraint
                WHERE conrelid = c.oid AND contype = 'c' AND attnum = ANY (conkey)))
        FROM pg_attribute a JOIN pg_type y ON y.oid = atttypid
        LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum),
        coalesce(nullif(y.typbasetype, 0), y.oid) base
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum))
FROM pg_class c WHERE c.oid = $oid
