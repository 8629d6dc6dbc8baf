-- Each destination goes at its own pace, so a row says who still lacks it.

-- The parent first, as writers take it, so that this cannot deadlock with them.
LOCK outbox.events, outbox.deliveries, outbox.holds, outbox.relays;

DROP FUNCTION IF EXISTS
    outbox.leave(uuid),
    outbox.heartbeat(uuid, interval, boolean, jsonb, int4range, int4range),
    outbox.update_holds(outbox.outcome[]),
    outbox.finish(tid[], boolean, text[], text, text, boolean),
    outbox.conclude(outbox.outcome[], boolean),
    outbox.settle(uuid, json, boolean),
    outbox.job(outbox.events_pending),
    outbox.read_ready(bigint, bigint, bigint, int8multirange, integer, bigint),
    outbox.close_last_deliveries(tid[], text),
    outbox.mark(tid[], bytea, int8multirange, boolean, text[], text, boolean),
    outbox.due_topics(bigint, bigint),
    outbox.read_parked(bigint, bigint, bigint, text, text, bigint[], integer, bigint),
    outbox.first_ready(bigint, bigint, bigint),
    outbox.sweep(bigint, integer),
    outbox.revive(uuid[], text),
    outbox.discard(uuid[], text, text);
DROP TYPE outbox.outcome;

-- `stage` says where a relay finds an undelivered row:
--   'ready'     some destination has yet to come to it, reading in sequence order
--   'parked'    every destination that lacks it has a row in outbox.deliveries
--   'delayed'   it waits for deliver_at
--   'unrouted'  no route matched it, and the routes are tried again at reroute_at
ALTER TABLE outbox.events
    -- NULL until a relay has recorded anything. Then the destinations that have yet to come to it, each as
    -- {"name": {"topic": …, "owner": …, "reason": …, "remedy": …}}.
    ADD waiting_for jsonb,
    -- The destinations for which it has a row in outbox.deliveries.
    ADD parked_for text[],
    ADD reroute_at timestamptz,
    -- How often its content was edited, or NULL. An acknowledgement counts only for the content that was sent.
    ADD edits integer,
    -- On a resend: the sequence number under which the event was first sent.
    ADD original_seq bigint;
ALTER TABLE outbox.events
    ALTER waiting_for SET STATISTICS 10, ALTER parked_for SET STATISTICS 10, ALTER reroute_at SET STATISTICS 10,
    ALTER edits SET STATISTICS 10, ALTER original_seq SET STATISTICS 10;

-- ORMs write NULL or '' for "no status". Such a row must reach this partition for its trigger to correct it.
ALTER TABLE outbox.events DETACH PARTITION outbox.events_pending;
ALTER TABLE outbox.events ATTACH PARTITION outbox.events_pending FOR VALUES IN ('PENDING', 'DEAD', '', NULL);

-- An event can be DEAD at one destination while another has yet to come to it.
DROP INDEX IF EXISTS outbox.events_ready, outbox.events_delayed;
CREATE INDEX events_ready ON outbox.events_pending (seq, aggregate_key) WHERE stage = 'ready';
CREATE INDEX events_due ON outbox.events_pending (stage, coalesce(reroute_at, deliver_at), seq)
WHERE stage IN ('delayed', 'unrouted');

-- An event with no route used to have a delivery to the destination ''.
WITH unrouted AS (DELETE FROM outbox.deliveries WHERE destination = '' RETURNING *)
UPDATE outbox.events_pending e SET stage = 'unrouted', reroute_at = d.next_try_at
FROM unrouted d WHERE (e.id, e.seq) = (d.event_id, d.seq);
DELETE FROM outbox.holds WHERE destination = '';

UPDATE outbox.events_pending SET only_to = NULL WHERE only_to = '';

ALTER TABLE outbox.deliveries
    -- The last part of `reason`, which says what to do.
    ADD remedy text,
    -- Set when the destination has acknowledged the event, but its row cannot be marked yet. The event is then not
    -- sent again, unless it has been edited since.
    ADD acked_at timestamptz,
    ADD acked_edits integer;
CREATE INDEX deliveries_acked ON outbox.deliveries (line) WHERE acked_at IS NOT NULL;

ALTER TABLE outbox.relays
    -- Where it sends events: {"routes": …, "destinations": {"name": "address"}}.
    ADD targets jsonb,
    -- Why it takes no lanes, when it would send events elsewhere than the relays that have them.
    ADD standby text,
    -- Since when its lease has been unbroken.
    ADD connected_at timestamptz NOT NULL DEFAULT now();

-- What the outbox remembers of its relays' configuration. It has one row at most.
CREATE TABLE outbox.settings (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    -- As a relay last stated it. NULL when none has.
    retention interval,
    -- Every name that a relay has had.
    destinations text[] NOT NULL DEFAULT '{}'
);

DO $$
DECLARE
    caller_seqscan text := current_setting('enable_seqscan');
    caller_sort text := current_setting('enable_sort');
BEGIN
    -- However long the history is, and whatever its statistics say, only its indexes are used.
    PERFORM set_config('enable_seqscan', 'off', true), set_config('enable_sort', 'off', true);

    -- A resend has a deliver_at, and the ID and created_at of its original.
    UPDATE outbox.events_pending e
    SET original_seq = (SELECT min(h.seq + 0) FROM outbox.events_history h WHERE h.id = e.id AND h.created_at = e.created_at)
    WHERE stage <> 'delayed' AND deliver_at IS NOT NULL
      AND (SELECT true FROM outbox.events_history h WHERE h.id = e.id AND h.created_at = e.created_at LIMIT 1);

    -- Only running relays used to know the retention. With none running, a history that is older than the default
    -- allows shows that somebody had asked for longer.
    INSERT INTO outbox.settings (retention, destinations)
    SELECT coalesce(
               (SELECT make_interval(secs => max((report->>'retention_seconds')::bigint)) FROM outbox.relays),
               (SELECT date_trunc('day', now() - oldest) + interval '1 day'
                FROM (SELECT min(coalesce(processed_at, created_at)) FROM outbox.events_history) history (oldest)
                WHERE isfinite(oldest) AND oldest < now() - interval '31 days')),
           ARRAY(SELECT jsonb_object_keys(report->'destinations') FROM outbox.relays
                 UNION SELECT destination COLLATE "default" FROM outbox.holds
                 UNION SELECT unnest(delivered_to) FROM (
                     SELECT delivered_to FROM outbox.events_history
                     ORDER BY coalesce(processed_at, created_at) DESC LIMIT 10000) latest);

    PERFORM set_config('enable_seqscan', caller_seqscan, true), set_config('enable_sort', caller_sort, true);
END
$$;
