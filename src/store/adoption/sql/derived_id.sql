-- A version 8 UUID that depends on the table and the row's ID and, if asked, on what the row says.
CREATE OR REPLACE FUNCTION outbox.derived_id(name text, event outbox.adopted_row, with_content boolean) RETURNS uuid
LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    hash bytea := sha256(convert_to(ARRAY[name, event.id]::text, 'UTF8'));
BEGIN
    IF with_content THEN
        hash := sha256(hash || coalesce(event.payload_bytes, '') || convert_to(
            ARRAY[coalesce(event.event_type, 'unknown'), coalesce(event.aggregate_type, 'unknown'),
                  coalesce(event.aggregate_id, ''), event.payload]::text, 'UTF8'));
    END IF;
    hash := set_byte(set_byte(hash, 6, get_byte(hash, 6) & 15 | 128), 8, get_byte(hash, 8) & 63 | 128);
    RETURN encode(substr(hash, 1, 16), 'hex');
END
$$;
