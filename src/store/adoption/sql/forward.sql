-- Makes an event of any row. It runs in the application's transaction, so no value may make it fail.
CREATE OR REPLACE FUNCTION outbox.forward(name text, event outbox.adopted_row, backfilled boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    event_id uuid := outbox.adopted_id(name, event);
    as_json json := outbox.json_or_null(event.payload);
    -- Only a row that was first written some time ago can be in the history, which is costly to look in.
    maybe_known boolean := backfilled OR outbox.is_restore() OR event.created_at < now() - interval '1 min';
BEGIN
    IF event_id IS NULL THEN
        event_id := outbox.new_id();
    END IF;
    FOR attempt IN 1..2 LOOP
        IF maybe_known OR attempt = 2 THEN
            PERFORM FROM outbox.adopted_event(event, event_id, as_json) e,
                outbox.has_event(event_id, e.event_type, e.aggregate_type, e.aggregate_id, e.payload, e.payload_bytes);
            EXIT WHEN FOUND;
        END IF;
        IF attempt = 2 THEN
            -- Another event is waiting under this ID.
            event_id := outbox.derived_id(name, event, true);
        END IF;
        INSERT INTO outbox.events (id, event_type, aggregate_type, aggregate_id, payload, payload_bytes, content_type,
                                   headers, deliver_at, schema_version, created_at)
        SELECT event_id, e.* FROM outbox.adopted_event(event, event_id, as_json) e
        ON CONFLICT DO NOTHING;
        EXIT WHEN FOUND;
    END LOOP;
END
$$;
