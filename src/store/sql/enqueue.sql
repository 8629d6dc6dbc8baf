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
) RETURNS uuid LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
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

-- The same for an integer or uuid aggregate ID, and for a json or jsonb payload or headers.
--
-- PostgreSQL must find exactly one best match for every call, and that decides the types:
--  - Two forms that differ only in arguments that a call leaves out would be ambiguous. So a json payload has no
--    default, and the headers are anycompatible, which takes any type and reads an untyped value as text.
--  - For the same reason a textual ID is varchar here, and text above. An untyped value prefers text, so it comes
--    here only when another argument needs it to.
DO $$
DECLARE
    id_type text;
    payload_type text;
    signature text;
BEGIN
    FOREACH id_type IN ARRAY '{varchar, bigint, uuid}'::text[] LOOP
        FOREACH payload_type IN ARRAY '{text, json, jsonb}'::text[] LOOP
            EXECUTE format($form$
                CREATE OR REPLACE FUNCTION outbox.enqueue(
                    event_type text, aggregate_type text, aggregate_id %s, payload %s %s,
                    headers anycompatible DEFAULT NULL::text, schema_version integer DEFAULT NULL, id text DEFAULT NULL,
                    content_type text DEFAULT NULL, payload_bytes bytea DEFAULT NULL,
                    deliver_at timestamptz DEFAULT NULL, take_turns boolean DEFAULT false
                ) RETURNS uuid LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $body$
                BEGIN
                    RETURN outbox.enqueue(event_type, aggregate_type, aggregate_id::text, payload::text, headers::text,
                                          schema_version, id, content_type, payload_bytes, deliver_at, take_turns);
                END
                $body$
            $form$, id_type, payload_type, CASE payload_type WHEN 'text' THEN 'DEFAULT NULL' END);
            -- Whoever may call the form above may call these, even where new functions are private by default.
            -- They give nothing to anybody else, since all they do is call it.
            signature := format('text, text, %s, %s, anycompatible, integer, text, text, bytea, timestamptz, boolean',
                                id_type, payload_type);
            EXECUTE format('GRANT EXECUTE ON FUNCTION outbox.enqueue(%s) TO PUBLIC', signature);
        END LOOP;
    END LOOP;
END
$$;
