-- The adoption that a table has, or that it has taken over by taking another's name. `found` is NULL for a table that
-- does not exist, and then `given` is looked up among the names.
WITH wanted (found, given) AS (SELECT $table::regclass, parse_ident($given, false)),
recorded AS (
    SELECT a.*, gap.cause AS gap FROM wanted, outbox.adoptions a, outbox.adoption_gap(a) gap
    WHERE CASE WHEN found IS NOT NULL THEN source = found OR gap.repair = found::text ELSE gap.repair IS NULL AND EXISTS (
        SELECT FROM unnest(ARRAY[name, adopted_as, seen_as]) former
        WHERE given IN (parse_ident(former), (parse_ident(former))[2:])) END
    ORDER BY source = found DESC, name LIMIT 1)
SELECT coalesce(
    (SELECT json_build_object(
        'name', name,
        'mapping', mapping,
        'stage', stage,
        'gap', gap,
        'same_table', source IS NOT DISTINCT FROM found,
        'backfill', backfill,
        'undelivered', undelivered,
        'complete', complete,
        'healthy_at', healthy_at,
        -- After a dump and restore, the number is another server's.
        'healthy_xid', CASE WHEN healthy_xid <= pg_snapshot_xmax(pg_current_snapshot()) THEN healthy_xid::xid::text END,
        'kept', (SELECT count(*) FROM outbox.adoption_failures f WHERE f.name = recorded.name),
        'remembered', gap IS NOT NULL AND (
            first_seq > coalesce(pg_sequence_last_value(pg_get_serial_sequence('outbox.events', 'seq')), 0)
            OR EXISTS (SELECT FROM outbox.events WHERE seq <= first_seq)) IS TRUE,
        'first_release', CASE WHEN mapping IS NULL THEN (
            SELECT json_object_agg(job, prosrc) FROM unnest('{forward,mark,delete}'::text[]) job
            JOIN pg_proc ON oid = to_regproc(outbox.adoption_function(name, job))) END)
     FROM recorded, wanted),
    -- A schema-only dump, or a test suite's cleaner, leaves the triggers and no row.
    (SELECT (note || '{"stage": "forwarding", "same_table": true}')::json
     FROM wanted JOIN pg_trigger ON tgrelid = found AND tgname = 'outboxd_forward',
          LATERAL (SELECT outbox.json_or_null(obj_description(tgfoid, 'pg_proc'))::jsonb) comment (note)
     WHERE tgfoid = to_regproc(outbox.adoption_function(note->>'name', 'forward'))))
