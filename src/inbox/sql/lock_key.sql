-- What an event takes turns on: its aggregate, or itself when it has none.
CREATE OR REPLACE FUNCTION inbox.lock_key(consumer text, event_id text, aggregate_type text, aggregate_id text) RETURNS uuid
LANGUAGE sql STABLE
RETURN CASE
    WHEN aggregate_id <> '' THEN inbox.digest(consumer, coalesce(aggregate_type, ''), aggregate_id)
    ELSE inbox.digest(consumer, inbox.event_key(event_id))
END;
