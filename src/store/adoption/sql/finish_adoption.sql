-- Empties the queue and lets new rows go straight to the outbox. False when the writers could not be paused.
CREATE OR REPLACE FUNCTION outbox.finish_adoption(adoption text, max_pause_ms integer) RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    adopted regclass := (SELECT source FROM outbox.adoptions WHERE name = adoption AND stage <> 'forwarding');
BEGIN
    IF adopted IS NULL THEN
        RETURN true;
    END IF;
    -- The second time takes what was written during the first, which leaves little to do while writers wait.
    PERFORM outbox.drain_adoption(adoption, NULL);
    PERFORM outbox.drain_adoption(adoption, NULL);
    IF NOT outbox.pause_writers(adopted, 'SHARE ROW EXCLUSIVE', max_pause_ms, 1) THEN
        RETURN false;
    END IF;
    PERFORM outbox.drain_adoption(adoption, NULL);
    UPDATE outbox.adoptions SET stage = 'forwarding' WHERE name = adoption;
    PERFORM outbox.attach(adoption, 'forward', NULL, NULL);
    RETURN true;
END
$$;
