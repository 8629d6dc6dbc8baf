-- Renews a relay's lease, gives up its lanes outside `wanted` and `busy`, and claims the free ones in `wanted`.
CREATE OR REPLACE FUNCTION outbox.heartbeat(relay uuid, lease interval, is_able boolean, its_report jsonb, wanted int4range, busy int4range)
RETURNS json LANGUAGE plpgsql SET row_security = off AS $$
DECLARE
    peers uuid[];
BEGIN
    -- A renewal lost in a crash is only an expired lease, and is not worth a flush each second.
    SET LOCAL synchronous_commit = off;
    INSERT INTO outbox.relays (id, seen_at, expires_at, able, report)
    VALUES (relay, now(), now() + lease, is_able, its_report)
    ON CONFLICT (id) DO UPDATE
    SET seen_at = excluded.seen_at, expires_at = excluded.expires_at, able = excluded.able, report = excluded.report;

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
        'now', clock_timestamp());
END
$$;
