-- Checks and completes an event that is not of the plainest kind. It is apart from outbox.prepare_event, because each
-- expression there is a cost in every business transaction. Constraints could make these checks, but their errors
-- quote the row.
CREATE OR REPLACE FUNCTION outbox.examine_event(event outbox.events_pending) RETURNS outbox.events_pending
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    payload_size bigint;
    headers_size bigint;
    longest_name bigint;
BEGIN
    IF num_nulls(event.event_type, event.aggregate_type, event.aggregate_id) > 0 THEN
        RAISE not_null_violation USING MESSAGE = 'an event needs an event_type, an aggregate_type and an aggregate_id';
    END IF;
    -- ORMs write NULL, JSON null or a type's zero value where they mean nothing.
    event.id := coalesce(nullif(event.id, '00000000-0000-0000-0000-000000000000'), outbox.new_id());
    event.status := coalesce(nullif(event.status, ''), 'PENDING');
    event.created_at := coalesce(event.created_at, now());
    event.schema_version := coalesce(event.schema_version, 1);
    event.attempts := coalesce(event.attempts, 0);
    event.content_type := nullif(event.content_type, '');
    event.only_to := nullif(event.only_to, '');
    event.original_seq := nullif(event.original_seq, 0);
    event.edits := nullif(event.edits, 0);
    event.parked_for := nullif(event.parked_for, '{}');
    IF event.deliver_at < '0001-01-03Z' THEN
        event.deliver_at := NULL;
    END IF;
    IF event.headers IN ('null', '[]') THEN
        event.headers := NULL;
    ELSIF jsonb_typeof(event.headers) <> 'object' THEN
        RAISE check_violation USING MESSAGE = 'an event''s headers must be a JSON object';
    END IF;
    IF event.payload IS NOT NULL AND event.payload_bytes IS NOT NULL THEN
        IF json_typeof(event.payload) = 'null' THEN
            event.payload := NULL;
        ELSIF event.payload_bytes = '' THEN
            event.payload_bytes := NULL;
        ELSE
            RAISE check_violation USING MESSAGE = 'an event has a payload or payload_bytes, not both';
        END IF;
    END IF;

    -- A restored or replicated row keeps what a relay has recorded on it.
    IF (event.stage IN ('parked', 'unrouted')) IS NOT TRUE THEN
        IF jsonb_typeof(event.waiting_for) <> 'object' OR event.waiting_for = '{}' THEN
            event.waiting_for := NULL;
        END IF;
        event.reroute_at := NULL;
        event.stage := CASE
            WHEN event.waiting_for IS NOT NULL OR event.deliver_at IS NULL THEN 'ready'
            WHEN event.stage = 'delayed' OR event.deliver_at > clock_timestamp() THEN 'delayed'
            ELSE 'ready'
        END;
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
    event.aggregate_key := outbox.aggregate_key(event.aggregate_type, event.aggregate_id);
    RETURN event;
END
$$;
