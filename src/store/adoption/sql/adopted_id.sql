-- The event ID of a row, or NULL when the row has no ID.
CREATE OR REPLACE FUNCTION outbox.adopted_id(name text, event outbox.adopted_row) RETURNS uuid LANGUAGE sql STABLE
RETURN CASE
    WHEN (event).id COLLATE "C" ~ '^[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$' THEN (event).id::uuid
    -- A counter repeats in another database and after a restart, and consumers would drop the second event.
    WHEN (event).id <> '' THEN outbox.derived_id(name, event, ltrim((event).id, '0123456789') = '')
END;
