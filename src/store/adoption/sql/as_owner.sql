-- Runs a PL/pgSQL block that returns JSON, with only the rights of the table's owner. SET ROLE would not do, because
-- the table's own code could set the role back. The answer is {"value": …} or {"error": …}.
CREATE OR REPLACE FUNCTION outbox.as_owner(source regclass, zone text, body text) RETURNS json LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    routine text := outbox.adoption_function(gen_random_uuid()::text, 'probe');
    answer json;
BEGIN
    PERFORM outbox.define_function(
        routine, format('() RETURNS json SECURITY DEFINER SET row_security = off SET datestyle = ISO SET timezone = %L', zone),
        body, source);
    EXECUTE format('SELECT json_build_object(''value'', %s())', routine) INTO answer;
    -- This undoes the function and all that it did, such as leaving a trigger to fire at the commit.
    RAISE 'answered';
EXCEPTION
    WHEN syntax_error_or_access_rule_violation OR feature_not_supported OR invalid_schema_name THEN
        RETURN json_build_object('error', SQLERRM);
    -- Any other message could quote a payload.
    WHEN OTHERS THEN
        RETURN coalesce(answer, json_build_object('error', 'SQLSTATE ' || SQLSTATE));
END
$$;
