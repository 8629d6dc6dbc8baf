-- The form in which an ID is stored. Most IDs have it already, and PostgreSQL inlines this test for that, which is
-- much quicker than calling a function that sets search_path.
CREATE OR REPLACE FUNCTION inbox.event_key(event_id text) RETURNS text
LANGUAGE sql STABLE
RETURN CASE
    WHEN octet_length(event_id) BETWEEN 1 AND 512 AND event_id = lower(event_id COLLATE "C") THEN event_id
    ELSE inbox.normalize_id(event_id)
END;
