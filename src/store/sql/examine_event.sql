-- Everything about an event but the plainest: kept apart because each expression that outbox.prepare_event
-- evaluates is a cost in every business transaction. Constraints could make these checks, but their errors quote
-- the row.
CREATE OR REPLACE FUNCTION outbox.examine_event(event outbox.events_pending) RETURNS outbox.events_pending
LANGUAGE plpgsql AS $$
DECLARE
    payload_size bigint;
    headers_size bigint;
    longest_name bigint;
BEGIN
    IF num_nulls(event.event_type, event.aggregate_type, event.aggregate_id) > 0 THEN
        RAISE not_null_violation USING MESSAGE = 'an event needs an event_type, an aggregate_type and an aggregate_id';
    END IF;
    -- ORMs write NULL, JSON null or an empty array where they mean nothing.
    event.id := coalesce(event.id, outbox.new_id());
    event.created_at := coalesce(event.created_at, now());
    event.schema_version := coalesce(event.schema_version, 1);
    event.attempts := coalesce(event.attempts, 0);
    IF event.headers IN ('null', '[]') THEN
        event.headers := NULL;
    ELSIF jsonb_typeof(event.headers) <> 'object' THEN
        RAISE check_violation USING MESSAGE = 'an event''s headers must be a JSON object';
    END IF;
    IF event.payload IS NOT NULL AND event.payload_bytes IS NOT NULL THEN
        IF json_typeof(event.payload) <> 'null' THEN
            RAISE check_violation USING MESSAGE = 'an event has a payload or payload_bytes, not both';
        END IF;
        event.payload := NULL;
    END IF;
    IF event.stage = 'ready' AND event.deliver_at > clock_timestamp() THEN
        event.stage := 'delayed';
    END IF;

    -- An event past a limit is stored all the same: it is the relay that rejects it, not the business transaction.
    payload_size := coalesce(octet_length(event.payload::text), octet_length(event.payload_bytes), 0);
    headers_size := coalesce(octet_length(event.headers::text), 0);
    longest_name := greatest(octet_length(event.event_type), octet_length(event.aggregate_type),
                             octet_length(event.aggregate_id), octet_length(event.content_type));
    event.too_large := CASE
        WHEN payload_size > 16777216 THEN format('its payload is %s bytes and the limit is 16 MiB', payload_size)
        WHEN headers_size > 1048576 THEN format('its headers are %s bytes and the limit is 1 MiB', headers_size)
        WHEN longest_name > 65536 THEN format('one of its identifiers is %s bytes and the limit is 64 KiB', longest_name)
    END;
    event.size := CASE WHEN event.too_large IS NULL THEN payload_size + headers_size + 4 * longest_name ELSE 1024 END;
    RETURN event;
END
$$;
