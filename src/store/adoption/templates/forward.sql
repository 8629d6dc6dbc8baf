DECLARE
    event outbox.adopted_row;
    -- The row as text, '-' for one that is not to be forwarded, or the SQLSTATE of the failure to read it.
    reading text;
    as_json json;
    own_headers jsonb;
    -- Set only for a row that needs nothing from the general path.
    event_id uuid;
BEGIN
    -- Nothing in this block writes, so it uses up no transaction ID.
    BEGIN
        IF current_setting('session_replication_role') = 'replica' THEN
            IF current_query() IS NULL THEN
                RETURN NULL;
            END IF;
        END IF;
        $read
        IF (event.event_type, event.aggregate_type, event.aggregate_id) IS NOT NULL
            AND (event.deliver_at, event.schema_version) IS NULL AND NOT outbox.is_restore() AND NOT $queueing()
            AND (event.created_at IS NULL OR event.created_at BETWEEN now() - interval '1 min' AND '9999-12-30Z')
        THEN
            as_json := event.payload::json;
            IF NOT (event.headers, event.more_headers) IS NULL THEN
                own_headers := nullif(
                    coalesce(outbox.adopted_headers(event.headers), '{}') || coalesce(event.more_headers, '{}'), '{}');
            END IF;
            -- An ID in capitals, like any that is not a UUID, also travels in a header.
            IF event.id LIKE '________-____-____-____-____________' AND event.id = lower(event.id COLLATE "C") THEN
                event_id := event.id::uuid;
            ELSIF event.id <> '' THEN
                own_headers := coalesce(own_headers, '{}') || jsonb_build_object('original-id', event.id);
                event_id := outbox.adopted_id($name, event);
            END IF;
        END IF;
    EXCEPTION WHEN OTHERS THEN
        IF event IS NOT DISTINCT FROM NULL THEN
            $reread
            IF reading = '-' THEN
                RETURN NULL;
            ELSIF NOT starts_with(reading, '(') THEN
                PERFORM outbox.keep_row($name, TG_RELID, NEW, reading, $screened);
                RETURN NULL;
            END IF;
            event := reading::outbox.adopted_row;
        END IF;
    END;

    IF event_id IS NOT NULL THEN
        INSERT INTO outbox.events (id, event_type, aggregate_type, aggregate_id, payload, payload_bytes, content_type,
                                   headers, created_at)
        VALUES (event_id, event.event_type, event.aggregate_type, event.aggregate_id, as_json, event.payload_bytes,
                event.content_type, own_headers, coalesce(event.created_at, now()))
        ON CONFLICT DO NOTHING;
        IF FOUND THEN
            RETURN NULL;
        END IF;
    ELSIF $queueing() THEN
        -- A backfill ends under a lock on the queue, so the answer holds once this lock is had.
        LOCK outbox.adoption_queue IN ROW EXCLUSIVE MODE;
        IF $queueing() THEN
            INSERT INTO outbox.adoption_queue (name, event) VALUES ($name, event);
            RETURN NULL;
        END IF;
    END IF;
    PERFORM outbox.forward($name, event, false);
    RETURN NULL;
END
