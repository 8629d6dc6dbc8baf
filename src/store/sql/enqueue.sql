-- An insert from text arguments, for drivers and ORMs that bind json badly. It needs only the INSERT grant.
CREATE OR REPLACE FUNCTION outbox.enqueue(
    event_type text,
    aggregate_type text,
    aggregate_id text,
    payload text DEFAULT NULL,
    headers text DEFAULT NULL,
    schema_version integer DEFAULT NULL,
    id text DEFAULT NULL,
    content_type text DEFAULT NULL,
    payload_bytes bytea DEFAULT NULL,
    deliver_at timestamptz DEFAULT NULL,
    take_turns boolean DEFAULT false
) RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE
    event_id uuid := coalesce(id::uuid, outbox.new_id());
BEGIN
    IF take_turns THEN
        PERFORM outbox.take_turn(aggregate_type, aggregate_id);
    END IF;
    INSERT INTO outbox.events (id, event_type, aggregate_type, aggregate_id, payload, headers, schema_version,
                               content_type, payload_bytes, deliver_at)
    VALUES (event_id, event_type, aggregate_type, aggregate_id, payload::json, headers::jsonb,
            coalesce(schema_version, 1), content_type, payload_bytes, deliver_at);
    RETURN event_id;
END
$$;
