-- The lanes that a relay has under a live lease.
CREATE OR REPLACE FUNCTION outbox.lanes_of(relay uuid) RETURNS integer[] LANGUAGE sql STABLE
RETURN ARRAY(
    SELECT l.lane FROM outbox.lanes l JOIN outbox.relays r ON r.id = l.owner
    WHERE r.id = relay AND r.expires_at > now() ORDER BY l.lane);
