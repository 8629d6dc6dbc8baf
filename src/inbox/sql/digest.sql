-- A fixed-size key for texts of any length.
CREATE OR REPLACE FUNCTION inbox.digest(VARIADIC parts text[]) RETURNS uuid
LANGUAGE sql STABLE
RETURN encode(substr(sha256(convert_to(parts::text, 'UTF8')), 1, 16), 'hex')::uuid;
