-- Creates or replaces a trigger, whose function runs as the owner of `owned_like` and nobody else may call.
CREATE OR REPLACE FUNCTION outbox.attach(adoption text, job text, body text, owned_like regclass) RETURNS void
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    adopted outbox.adoptions := (SELECT a FROM outbox.adoptions a WHERE name = adoption);
    routine text := outbox.adoption_function(adoption, job);
    runs_as regrole := (SELECT relowner FROM pg_class WHERE oid = owned_like);
    home regnamespace := (SELECT relnamespace FROM pg_class WHERE oid = 'outbox.events'::regclass);
    may_own boolean := has_schema_privilege(runs_as::oid, home::oid, 'CREATE');
BEGIN
    IF body IS NOT NULL THEN
        EXECUTE format('CREATE OR REPLACE FUNCTION %s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER '
                       'SET search_path = pg_catalog, pg_temp SET datestyle = ISO %s AS %L',
                       routine, CASE WHEN job = 'delete' THEN 'SET enable_seqscan = off' END, body);
        EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', routine);
        IF NOT may_own THEN
            EXECUTE format('GRANT CREATE ON SCHEMA %s TO %s', home, runs_as);
        END IF;
        EXECUTE format('ALTER FUNCTION %s OWNER TO %s', routine, runs_as);
        IF NOT may_own THEN
            EXECUTE format('REVOKE CREATE ON SCHEMA %s FROM %s', home, runs_as);
        END IF;
    END IF;
    EXECUTE format(
        CASE job
            WHEN 'forward' THEN 'CREATE OR REPLACE TRIGGER outboxd_forward AFTER INSERT ON %s'
            WHEN 'mark' THEN 'CREATE TRIGGER outboxd_mark BEFORE INSERT ON %s'
            -- At commit, so that the application can still read or delete its own row.
            WHEN 'delete' THEN 'CREATE CONSTRAINT TRIGGER outboxd_delete AFTER INSERT ON %s INITIALLY DEFERRED'
        END
        -- A loader that switches triggers off still writes events. A logical replica, which runs no query, does not.
        || ' FOR EACH ROW WHEN (current_query() IS NOT NULL OR current_setting(''session_replication_role'') <> ''replica'')'
        || ' EXECUTE FUNCTION %s',
        adopted.source,
        -- An argument, not a row to look up: a writer with an older snapshot must see the change too.
        CASE WHEN job = 'forward' AND adopted.stage <> 'forwarding' THEN left(routine, -1) || '''queue'')' ELSE routine END);
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER outboxd_%s', adopted.source, job);
END
$$;
