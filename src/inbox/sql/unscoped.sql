-- The producer's own ID within one of the form scoped:SCOPE:ID, as it is stored. NULL for any other ID.
-- Release 0.1.0 recorded such events under their own ID, and those records still count.
CREATE OR REPLACE FUNCTION inbox.unscoped(event_id text) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN event_id COLLATE "C" ~ '^scoped:[^:]*:.'
    THEN inbox.event_key(regexp_replace(event_id COLLATE "C", '^scoped:[^:]*:', '')) END;
