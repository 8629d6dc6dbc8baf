-- An exception block that writes nothing uses up no transaction ID, so this is safe in a long transaction.
CREATE OR REPLACE FUNCTION outbox.json_or_null(value text) RETURNS json LANGUAGE plpgsql IMMUTABLE STRICT
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN value::json;
EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
    RETURN NULL;
END
$$;
