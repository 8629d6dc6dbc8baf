-- A row if the outbox has this very event, waiting or finished. It returns a set so that it is inlined.
CREATE OR REPLACE FUNCTION outbox.has_event(id uuid, event_type text, aggregate_type text, aggregate_id text,
                                            payload json, payload_bytes bytea) RETURNS SETOF boolean
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT true FROM outbox.events e
    WHERE e.id = has_event.id
      AND (e.event_type, e.aggregate_type, e.aggregate_id, e.payload::text, e.payload_bytes) IS NOT DISTINCT FROM
          (has_event.event_type, has_event.aggregate_type, has_event.aggregate_id, has_event.payload::text,
           has_event.payload_bytes)
    LIMIT 1;
END;
