-- Creates a function that belongs to the owner of `owned_like`, and that no other role may call.
-- `definition` is what follows the name, up to the settings.
CREATE OR REPLACE FUNCTION outbox.define_function(routine text, definition text, body text, owned_like regclass)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owner regrole := (SELECT relowner FROM pg_class WHERE oid = owned_like);
    home regnamespace := (SELECT relnamespace FROM pg_class WHERE oid = 'outbox.events'::regclass);
    may_own boolean := has_schema_privilege(owner::oid, home::oid, 'CREATE');
BEGIN
    EXECUTE format('CREATE FUNCTION %s%s LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS %L',
                   routine, definition, E'\n#variable_conflict use_column\n' || body);
    EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', routine);
    IF NOT may_own THEN
        EXECUTE format('GRANT CREATE ON SCHEMA %s TO %s', home, owner);
    END IF;
    EXECUTE format('ALTER FUNCTION %s OWNER TO %s', routine, owner);
    IF NOT may_own THEN
        EXECUTE format('REVOKE CREATE ON SCHEMA %s FROM %s', home, owner);
    END IF;
END
$$;
