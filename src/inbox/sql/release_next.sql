-- A trigger, so that even a row deleted by hand lets the next one go.
CREATE OR REPLACE FUNCTION inbox.release_next() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    PERFORM inbox.lock(OLD.hold_key);
    UPDATE inbox.failures SET status = 'RETRYING', retry_at = now()
    WHERE hold_key = OLD.hold_key AND status = 'HELD'
      AND position = (SELECT min(position) FROM inbox.failures WHERE hold_key = OLD.hold_key);
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER release_next AFTER DELETE ON inbox.failures FOR EACH ROW EXECUTE FUNCTION inbox.release_next();
