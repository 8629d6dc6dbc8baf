-- The whole of inbox.event_key. Only a UUID loses its letter case: in other IDs, such as base64, case matters.
CREATE OR REPLACE FUNCTION inbox.normalize_id(event_id text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF coalesce(event_id, '') = '' THEN
        RAISE invalid_parameter_value
            USING MESSAGE = 'the event ID is null or empty: pass the message''s idempotency-key header';
    END IF;
    RETURN CASE
        WHEN octet_length(event_id) > 512 THEN 'long:' || inbox.digest(event_id)::text
        WHEN event_id COLLATE "C" ~* '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$' THEN lower(event_id COLLATE "C")
        ELSE event_id
    END;
END $$;
