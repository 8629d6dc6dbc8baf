-- Whatever is not a JSON object travels whole, in one header.
CREATE OR REPLACE FUNCTION outbox.adopted_headers(value text) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE STRICT
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE
        WHEN value IN ('', 'null', '[]') THEN NULL
        WHEN jsonb_typeof(value::jsonb) = 'object' THEN value::jsonb
        ELSE jsonb_build_object('headers', value)
    END;
EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
    RETURN jsonb_build_object('headers', value);
END
$$;
