-- The triggers that release 0.1.0 made call this.
CREATE OR REPLACE FUNCTION outbox.adopted_time(value text, zone text) RETURNS timestamptz LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN zone IS NULL THEN value::timestamptz ELSE value::timestamp AT TIME ZONE zone END;
EXCEPTION WHEN data_exception THEN
    RETURN 'infinity';
END
$$;
