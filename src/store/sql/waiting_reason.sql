-- What last_error says of an event that these destinations have yet to come to. NULL when there are none.
CREATE OR REPLACE FUNCTION outbox.waiting_reason(waiting_for jsonb) RETURNS text LANGUAGE sql IMMUTABLE
RETURN (SELECT coalesce(min(value->>'reason'), min(key) || ': it is behind, and has yet to come to this event')
        FROM jsonb_each(waiting_for));
