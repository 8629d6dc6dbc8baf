-- Locks an adoption and its tables for a change of triggers. Dropping one takes a lock that also keeps readers out.
CREATE OR REPLACE FUNCTION outbox.lock_adopted(adoption text, adopted regclass, max_pause_ms integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    locked regclass;
    mode text;
BEGIN
    PERFORM pg_advisory_xact_lock(outbox.adoption_lock(adoption));
    FOR locked, mode IN
        SELECT c.oid, CASE WHEN EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname LIKE '%outboxd\_%')
                           THEN 'ACCESS EXCLUSIVE' ELSE 'SHARE ROW EXCLUSIVE' END
        FROM pg_class c WHERE c.oid IN (adopted, (SELECT source FROM outbox.adoptions WHERE name = adoption))
        -- The table in use last, so that its writers wait the least.
        ORDER BY c.oid = adopted
    LOOP
        IF NOT outbox.pause_writers(locked, mode, max_pause_ms, 20) THEN
            RAISE 'open transactions keep % locked; try again when they have ended, or raise --max-pause', locked;
        END IF;
    END LOOP;
END
$$;
