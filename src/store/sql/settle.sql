-- Records what a relay found, parking the events that it could not finish. Running it twice changes nothing more.
CREATE OR REPLACE FUNCTION outbox.settle(relay uuid, report json, keep boolean) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_nestloop = off SET enable_mergejoin = off
SET jit = off SET plan_cache_mode = force_generic_plan SET row_security = off AS $$
DECLARE
    outcomes outbox.outcome[] := ARRAY(SELECT o FROM json_populate_recordset(NULL::outbox.outcome, report) o);
    leased integer[];
BEGIN
    PERFORM outbox.lock_deliveries();
    leased := outbox.lanes_of(relay);

    -- Only whoever parks an event opens its deliveries: a latecomer would reopen those closed since.
    WITH openers AS (
        SELECT id, seq, array_agg(destination COLLATE "default") FILTER (WHERE kind = 'acked') AS acked, min(reason) AS reason
        FROM unnest(outcomes) WHERE opens GROUP BY id, seq
    ), parked AS (
        UPDATE outbox.events_pending e SET stage = 'parked', delivered_to = o.acked, last_error = o.reason, discard_reason = NULL
        FROM openers o
        WHERE e.id = ANY (ARRAY(SELECT id FROM openers)) AND (e.id, e.seq) = (o.id, o.seq)
          AND (e.stage <> 'parked' OR (SELECT true FROM outbox.deliveries d WHERE d.event_id = e.id AND d.destination = '' LIMIT 1))
        RETURNING e.id, e.seq
    )
    INSERT INTO outbox.deliveries (line, seq, event_id, destination, topic, owner, reason, next_try_at)
    SELECT o.line, o.seq, o.id, o.destination, o.topic, o.owner, o.reason,
           now() + CASE WHEN o.kind = 'waiting' THEN coalesce(o.delay_ms, 0) ELSE 0 END * interval '1 ms'
    FROM unnest(outcomes) o JOIN parked USING (id, seq)
    WHERE o.kind IN ('rejected', 'waiting')
    ON CONFLICT DO NOTHING;

    -- An acknowledgement always counts; a failure only under the current lease, and only against the attempt
    -- that the relay read.
    UPDATE outbox.deliveries d
    SET attempts = o.attempts + (o.kind = 'rejected')::integer, reason = o.reason, topic = o.topic, owner = o.owner,
        next_try_at = coalesce(now() + o.delay_ms * interval '1 ms', 'infinity')
    FROM unnest(outcomes) o
    WHERE d.event_id = ANY (ARRAY(SELECT id FROM unnest(outcomes) WHERE kind = 'rejected' OR (kind = 'waiting' AND opens IS NOT TRUE)))
      AND (d.event_id, d.seq, d.destination, d.attempts) = (o.id, o.seq, o.destination, o.attempts)
      AND (o.kind = 'rejected' OR (o.kind = 'waiting' AND o.opens IS NOT TRUE))
      AND d.next_try_at <> 'infinity' AND outbox.lane_of(o.line) = ANY (leased);

    PERFORM outbox.conclude(outcomes, keep);
END
$$;
