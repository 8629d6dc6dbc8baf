-- Changes to the schema, made by hand or by another tool, that would break a promise. Each comes with its undoing.
WITH own AS (
    SELECT c.oid, relname, relkind, relpersistence, relrowsecurity, format('%I.%I', nspname, relname) AS name
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = '$schema'
)
SELECT to_json(ARRAY(
    SELECT ARRAY[format('the trigger %s is missing or disabled, so %s', trigger, harm),
                 format('CREATE OR REPLACE TRIGGER %s BEFORE %s ON %s FOR EACH ROW EXECUTE FUNCTION "$schema".%s(); '
                        'ALTER TABLE %s ENABLE %s TRIGGER %s;', trigger, fires_on, name, trigger, name, mode, trigger)]
    FROM own, (VALUES
        ('prepare_event', 'INSERT', 'ALWAYS', 'new events are not checked, sized or put in order'),
        ('count_edit', 'UPDATE OF event_type, aggregate_type, aggregate_id, schema_version, created_at, content_type, '
                       'headers, payload, payload_bytes, only_to', 'ALWAYS', 'edited events are not checked or sent again'),
        ('follow_sequence', 'INSERT OR UPDATE OF seq', 'REPLICA', 'a logical replica''s sequence falls behind its rows')
    ) needed (trigger, fires_on, mode, harm)
    WHERE relname = 'events_pending'
      AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = own.oid AND tgname = trigger AND tgenabled <> 'D')
    UNION ALL
    SELECT ARRAY[format('%s caches numbers, so events can go out of order', name), format('ALTER SEQUENCE %s CACHE 1;', name)]
    FROM own JOIN pg_sequence ON seqrelid = oid WHERE relname = 'events_seq_seq' AND seqcache > 1
    UNION ALL
    SELECT ARRAY[format('%s is unlogged, so a crash empties it', name), format('ALTER TABLE %s SET LOGGED;', name)]
    FROM own WHERE relkind = 'r' AND relpersistence = 'u'
    UNION ALL
    SELECT ARRAY[format('row-level security applies to this role on %s, so its relay cannot read every event', name),
                 format('ALTER TABLE %s DISABLE ROW LEVEL SECURITY;', name)]
    FROM own WHERE relrowsecurity AND row_security_active(oid)))
