-- Drops the functions that do these jobs for an adoption, and their triggers with them.
CREATE OR REPLACE FUNCTION outbox.detach(adoption text, VARIADIC jobs text[]) RETURNS void LANGUAGE plpgsql
SET client_min_messages = warning SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job text;
BEGIN
    FOREACH job IN ARRAY jobs LOOP
        EXECUTE format('DROP FUNCTION IF EXISTS %s CASCADE', outbox.adoption_function(adoption, job));
    END LOOP;
END
$$;
