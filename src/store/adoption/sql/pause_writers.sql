-- Locks a table until the transaction ends. Writers queue behind a waiting lock, so each wait is short.
CREATE OR REPLACE FUNCTION outbox.pause_writers(source regclass, mode text, max_pause_ms integer, tries integer) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = 0
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'an older snapshot would miss rows: adopt a table at the isolation level READ COMMITTED';
    END IF;
    FOR try IN 1..tries LOOP
        BEGIN
            -- This one blocks no writer, and waits long enough for autovacuum to give way.
            SET LOCAL lock_timeout = '3s';
            EXECUTE format('LOCK %s IN SHARE UPDATE EXCLUSIVE MODE', source);
            PERFORM set_config('lock_timeout', greatest(max_pause_ms, 1)::text, true);
            EXECUTE format('LOCK %s IN %s MODE', source, mode);
            RETURN true;
        EXCEPTION WHEN lock_not_available THEN
            PERFORM pg_sleep(1) WHERE try < tries;
        END;
    END LOOP;
    RETURN false;
END
$$;
