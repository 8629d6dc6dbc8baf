-- Creates one of an adoption's functions, and its trigger if it has one.
--
-- Only 'forward' runs as the outbox's owner, and it reads nothing but the text of columns. 'screen' and 'evaluate' run
-- as whoever inserts, like any trigger. The rest run as the table's owner.
CREATE OR REPLACE FUNCTION outbox.attach(adoption text, job text, settings text, body text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    adopted pg_class := (SELECT c FROM outbox.adoptions JOIN pg_class c ON c.oid = source WHERE name = adoption);
    source regclass := adopted.oid;
    routine text := outbox.adoption_function(adoption, job);
    -- Triggers fire in the order of their names, and the screen must see the row as the others leave it.
    trigger_name text := CASE job WHEN 'screen' THEN 'zz_outboxd_screen' ELSE 'outboxd_' || job END;
    -- A loader that switches triggers off still writes events. A logical replica, which runs no query, does not.
    -- The forwarding function tests this itself, where it costs less.
    fires text := CASE WHEN job = 'forward' THEN 'true' ELSE
        $when$(current_setting('session_replication_role') <> 'replica' OR current_query() IS NOT NULL)$when$ END;
BEGIN
    PERFORM outbox.define_function(
        routine,
        CASE job
            WHEN 'screen' THEN '() RETURNS trigger '
            WHEN 'evaluate' THEN '() RETURNS trigger '
            WHEN 'forward' THEN '() RETURNS trigger SECURITY DEFINER '
            WHEN 'delete' THEN '() RETURNS trigger SECURITY DEFINER SET enable_seqscan = off '
            -- These two are STABLE, so that they see the table in the snapshot in which their caller sees the queue.
            WHEN 'rows' THEN '() RETURNS SETOF outbox.adopted_row STABLE SECURITY DEFINER '
            WHEN 'texts' THEN '() RETURNS SETOF text[] STABLE SECURITY DEFINER '
            WHEN 'reread' THEN '(text[], text[], boolean) RETURNS SETOF outbox.adopted_row SECURITY DEFINER '
            WHEN 'tidy' THEN '() RETURNS json SECURITY DEFINER '
        END || settings,
        body,
        CASE WHEN job IN ('screen', 'evaluate', 'forward') THEN 'outbox.events'::regclass ELSE source END);
    IF job IN ('rows', 'texts', 'reread', 'tidy') THEN
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', routine,
                       (SELECT relowner::regrole FROM pg_class WHERE oid = 'outbox.events'::regclass));
        RETURN;
    END IF;

    -- The condition of an AFTER trigger is tested as soon as its row is written, so the screen's verdict is that row's.
    IF job <> 'screen' AND EXISTS (SELECT FROM pg_trigger WHERE tgrelid = source AND tgname = 'zz_outboxd_screen') THEN
        fires := fires || $when$ AND coalesce(current_setting('outboxd.skip', true), '') <> 'true'$when$;
    END IF;
    EXECUTE format(
        CASE
            WHEN job = 'screen' AND adopted.relkind = 'p' THEN 'CREATE TRIGGER %I BEFORE INSERT OR UPDATE ON %s'
            WHEN job = 'screen' THEN 'CREATE TRIGGER %I BEFORE INSERT ON %s'
            -- At commit, so that the application can still read or delete its own row.
            WHEN job = 'delete' THEN 'CREATE CONSTRAINT TRIGGER %I AFTER INSERT ON %s INITIALLY DEFERRED'
            ELSE 'CREATE TRIGGER %I AFTER INSERT ON %s'
        END || ' FOR EACH ROW %s EXECUTE FUNCTION %s()',
        trigger_name, source, 'WHEN (' || nullif(fires, 'true') || ')', routine);
    -- ENABLE TRIGGER does not restore this mode, so it also shows that the trigger has never been off.
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', source, trigger_name);
    UPDATE outbox.adoptions SET triggers = triggers || trigger_name WHERE name = adoption;
    IF adopted.relkind = 'p' THEN
        -- Creating a partition copies the trigger, with the rights of whoever does so.
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', routine, adopted.relowner::regrole);
    END IF;
    IF job = 'forward' THEN
        -- A schema-only dump has the triggers but no rows, and the mapping must not be lost with them.
        EXECUTE format('COMMENT ON FUNCTION %s IS %L', routine,
                       (SELECT jsonb_build_object('name', name, 'mapping', mapping) FROM outbox.adoptions WHERE name = adoption));
    END IF;
END
$$;
