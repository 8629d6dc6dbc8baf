-- Takes the next step of a backfill. It runs as the outbox's owner, so a relay needs no right to the adopted table.
-- Returns {"next": "step" | "wait" | "done", "untidy": …}.
CREATE OR REPLACE FUNCTION outbox.advance_adoption(adoption text, max_pause_ms integer) RETURNS json LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    batch constant integer := 2000;
    adopted outbox.adoptions;
BEGIN
    PERFORM outbox.require_reader();
    IF NOT pg_try_advisory_xact_lock(outbox.adoption_lock(adoption)) THEN
        RETURN '{"next": "wait"}';
    END IF;
    SELECT * INTO adopted FROM outbox.adoptions WHERE name = adoption AND stage <> 'forwarding';
    IF NOT FOUND THEN
        RETURN '{"next": "done"}';
    ELSIF adopted.stage = 'copying' THEN
        RETURN json_build_object('next', 'step', 'untidy', outbox.copy_adopted(adoption));
    ELSIF outbox.drain_adoption(adoption, batch) = batch THEN
        RETURN '{"next": "step"}';
    END IF;
    -- A trigger of release 0.1.0 goes on queueing until `outboxd adopt` replaces it.
    IF adopted.mapping IS NULL OR NOT outbox.pause_writers('outbox.adoption_queue', 'SHARE', max_pause_ms, 1) THEN
        RETURN '{"next": "wait"}';
    END IF;
    PERFORM outbox.drain_adoption(adoption, NULL);
    PERFORM outbox.set_stage(adoption, 'forwarding');
    RETURN '{"next": "done"}';
END
$$;

GRANT EXECUTE ON FUNCTION outbox.advance_adoption TO PUBLIC;
