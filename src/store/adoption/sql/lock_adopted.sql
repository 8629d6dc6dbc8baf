-- Locks a table for a change of its triggers. Dropping one takes a lock that also keeps readers out.
CREATE OR REPLACE FUNCTION outbox.lock_adopted(source regclass, max_pause_ms integer) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    adopted boolean := EXISTS (SELECT FROM pg_trigger WHERE tgrelid = source AND tgname = 'outboxd_forward');
BEGIN
    IF NOT outbox.pause_writers(source, CASE WHEN adopted THEN 'ACCESS EXCLUSIVE' ELSE 'SHARE ROW EXCLUSIVE' END,
                                max_pause_ms, 20) THEN
        RAISE 'open transactions keep % locked; try again when they have ended, or raise --max-pause', source;
    END IF;
END
$$;
