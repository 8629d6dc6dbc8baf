-- What an undelivered event still has to do, as operators see it: its parked deliveries, the destinations that have yet to
-- come to it, and a row with no destination if it has no route. It is inlined into its callers.
CREATE OR REPLACE FUNCTION outbox.outstanding(
    id uuid, seq bigint, stage text, waiting_for jsonb, last_error text, event_attempts integer, reroute_at timestamptz
) RETURNS TABLE (
    destination text, topic text, owner text, reason text, attempts integer, next_try_at timestamptz, line bigint
) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT d.destination COLLATE "default", d.topic COLLATE "default", d.owner, d.reason, d.attempts, d.next_try_at, d.line
    -- `+ 0` keeps the planner on the index by ID.
    FROM outbox.deliveries d WHERE d.event_id = outstanding.id AND d.seq + 0 = outstanding.seq
    UNION ALL
    SELECT key, coalesce(value->>'topic', ''), value->>'owner', value->>'reason', 0, now(), NULL
    FROM jsonb_each(CASE WHEN jsonb_typeof(waiting_for) = 'object' THEN waiting_for END)
    UNION ALL
    SELECT NULL, '', NULL, last_error, event_attempts, reroute_at, NULL WHERE stage = 'unrouted';
END;
