-- Renews a relay's lease, gives up its lanes outside `wanted` and `busy`, and claims the free ones in `wanted`.
-- A relay that would send events elsewhere than those at work is put on standby, and gets no lane.
CREATE OR REPLACE FUNCTION outbox.heartbeat(
    relay uuid, lease interval, is_able boolean, its_report jsonb, its_targets jsonb, its_retention interval,
    wanted int4range, busy int4range
) RETURNS json LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    previous outbox.relays;
    connected timestamptz;
    is_joining boolean;
    difference text;
    names text[] := ARRAY(SELECT jsonb_object_keys(its_targets->'destinations'));
    peers uuid[];
BEGIN
    -- A renewal lost in a crash is only an expired lease, and is not worth a flush each second.
    SET LOCAL synchronous_commit = off;
    SELECT * INTO previous FROM outbox.relays WHERE id = relay;
    connected := CASE WHEN previous.expires_at > now() THEN previous.connected_at ELSE now() END;
    is_joining := (previous.expires_at > now() AND previous.standby IS NULL) IS NOT TRUE;

    IF is_joining THEN
        -- Two that join at once must see each other.
        PERFORM pg_advisory_xact_lock('outbox.relays'::regclass::integer, 0);
        SELECT format('it would send events elsewhere than the relay %s: %s', r.report->>'name', differs.what) INTO difference
        FROM outbox.relays r, LATERAL (
            SELECT format('its destination `%s` is %s, and not %s', key, value, r.targets->'destinations'->>key)
            FROM jsonb_each_text(its_targets->'destinations') WHERE value <> r.targets->'destinations'->>key
            UNION ALL
            SELECT 'their routes differ' WHERE its_targets->'routes' <> r.targets->'routes'
        ) differs (what)
        WHERE r.id <> relay AND r.standby IS NULL
          -- After an outage of the database every lease has run out. Those that were at work get time to come back.
          AND (r.expires_at > now() OR (previous.standby IS NOT NULL AND connected > now() - lease))
        ORDER BY r.id LIMIT 1;
    END IF;

    INSERT INTO outbox.relays (id, seen_at, expires_at, connected_at, able, report, targets, standby)
    VALUES (relay, now(), now() + lease, connected, is_able AND difference IS NULL, its_report, its_targets, difference)
    ON CONFLICT (id) DO UPDATE
    SET (seen_at, expires_at, connected_at, able, report, standby) =
        (excluded.seen_at, excluded.expires_at, excluded.connected_at, excluded.able, excluded.report, excluded.standby);
    -- Those that are long gone, and leases that only a hand edit or a restore from a faster clock can have made.
    DELETE FROM outbox.relays WHERE id IN (
        SELECT id FROM outbox.relays
        WHERE difference IS NULL AND expires_at < now() - interval '1 minute' OR expires_at > now() + interval '1 minute'
        FOR UPDATE SKIP LOCKED);

    IF difference IS NOT NULL THEN
        wanted := 'empty';
        busy := 'empty';
    ELSIF is_joining OR NOT EXISTS (SELECT FROM outbox.settings) THEN
        SET LOCAL synchronous_commit = DEFAULT;
        INSERT INTO outbox.settings AS s (retention, destinations) VALUES (its_retention, names)
        ON CONFLICT (only_row) DO UPDATE
        SET retention = coalesce(its_retention, s.retention),
            destinations = ARRAY(SELECT unnest(s.destinations) UNION SELECT unnest(names));
    END IF;

    -- A schema-only dump has no lanes, and a test suite's cleaner removes them.
    IF (SELECT count(*) FROM outbox.lanes WHERE lane BETWEEN 0 AND 63) < 64 THEN
        INSERT INTO outbox.lanes (lane) SELECT generate_series(0, 63) ON CONFLICT DO NOTHING;
    END IF;
    UPDATE outbox.lanes SET owner = CASE WHEN lane <@ wanted THEN relay END
    WHERE lane IN (
        SELECT lane FROM outbox.lanes
        WHERE CASE WHEN owner = relay THEN NOT (lane <@ wanted OR lane <@ busy)
              ELSE lane <@ wanted AND (owner IS NULL OR owner NOT IN (SELECT id FROM outbox.relays WHERE expires_at > now()))
              END
        FOR UPDATE SKIP LOCKED);

    peers := ARRAY(SELECT id FROM outbox.relays WHERE able AND expires_at > now() ORDER BY id);
    RETURN json_build_object(
        'rank', array_position(peers, relay) - 1, 'peers', cardinality(peers), 'owned', outbox.lanes_of(relay),
        'standby', difference, 'now', clock_timestamp());
END
$$;
