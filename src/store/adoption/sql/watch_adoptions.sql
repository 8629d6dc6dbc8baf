-- Notes which adoptions have their triggers in order, so that a repair need only look at later rows. Returns the names
-- of those whose backfill a relay can take further.
CREATE OR REPLACE FUNCTION outbox.watch_adoptions() RETURNS json LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outbox.require_reader();
    UPDATE outbox.adoptions SET
        healthy_at = now(), healthy_xid = pg_snapshot_xmin(pg_current_snapshot()), seen_as = source::text
    WHERE name IN (
        SELECT name FROM outbox.adoptions a
        WHERE (healthy_at > now() - interval '10 s') IS NOT TRUE AND (outbox.adoption_gap(a)).cause IS NULL
        FOR UPDATE SKIP LOCKED);
    RETURN to_json(ARRAY(SELECT name FROM outbox.adoptions WHERE stage = 'draining' OR stage = 'copying' AND mapping IS NOT NULL));
END
$$;

GRANT EXECUTE ON FUNCTION outbox.watch_adoptions TO PUBLIC;
