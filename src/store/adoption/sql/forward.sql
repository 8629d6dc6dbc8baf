-- Makes an event of a row. It runs in the application's transaction, so no value may make it fail.
CREATE OR REPLACE FUNCTION outbox.forward(name text, event outbox.adopted_row, backfilled boolean) RETURNS void
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    event_id uuid;
    as_json json := outbox.json_or_null(event.payload);
    as_bytes bytea := event.payload_bytes;
    own_headers jsonb := coalesce(outbox.adopted_headers(event.headers), '{}') || coalesce(event.more_headers, '{}');
    taken boolean := false;
BEGIN
    event.event_type := coalesce(event.event_type, 'unknown');
    event.aggregate_type := coalesce(event.aggregate_type, 'unknown');
    event.aggregate_id := coalesce(event.aggregate_id, '');
    IF (event.created_at BETWEEN '0001-01-02Z' AND '9999-12-30Z') IS NOT TRUE THEN
        event.created_at := now();
    END IF;
    -- A column that defaults to the application's own "now" asks for no delay, and a delay would cost the order.
    IF event.deliver_at <= event.created_at + interval '100 ms' THEN
        event.deliver_at := NULL;
    END IF;
    IF as_json IS NULL AND event.payload IS NOT NULL THEN
        as_bytes := convert_to(event.payload, 'UTF8');
        event.content_type := coalesce(event.content_type, 'text/plain; charset=utf-8');
    END IF;
    event_id := CASE
        WHEN coalesce(event.id, '') = '' THEN outbox.new_id()
        WHEN translate(event.id, '123456789abcdefABCDEF', '000000000000000000000') = '00000000-0000-0000-0000-000000000000'
            THEN event.id::uuid
        -- A counter repeats in another database and after a restart, and consumers would drop the second event.
        ELSE outbox.derived_id(name, event, ltrim(event.id, '0123456789') = '')
    END;

    FOR attempt IN 1..2 LOOP
        IF backfilled OR taken THEN
            PERFORM FROM outbox.events e
            WHERE e.id = event_id
              AND (e.event_type, e.aggregate_type, e.aggregate_id, e.payload::text, e.payload_bytes) IS NOT DISTINCT FROM
                  (event.event_type, event.aggregate_type, event.aggregate_id, as_json::text, as_bytes);
            EXIT WHEN FOUND;
        END IF;
        IF taken THEN
            -- Another event is waiting under this ID.
            event_id := outbox.derived_id(name, event, true);
        END IF;
        IF event.id NOT IN (event_id::text, '') THEN
            own_headers := own_headers || jsonb_build_object('original-id', event.id);
        END IF;
        INSERT INTO outbox.events (id, event_type, aggregate_type, aggregate_id, payload, payload_bytes, content_type,
                                   headers, deliver_at, schema_version, created_at)
        VALUES (event_id, event.event_type, event.aggregate_type, event.aggregate_id, as_json, as_bytes,
                event.content_type, nullif(own_headers, '{}'), event.deliver_at,
                CASE WHEN event.schema_version ~ '^-?[0-9]{1,9}$' THEN event.schema_version::integer ELSE 1 END,
                event.created_at)
        ON CONFLICT DO NOTHING;
        EXIT WHEN FOUND;
        taken := true;
    END LOOP;
END
$$;
