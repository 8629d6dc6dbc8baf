-- Whether a hold agrees with its delivery and its event. If not, its line needs outbox.repair.
CREATE OR REPLACE FUNCTION outbox.is_sound(h outbox.holds) RETURNS boolean LANGUAGE sql STABLE
-- `+ 0` and `|| ''` keep the planner on the indexes by ID.
RETURN coalesce((
    SELECT (d.next_try_at, d.topic) = (h.next_try_at, h.topic)
           AND (d.next_try_at <> 'infinity' OR e.status = 'DEAD')
           AND (d.acked_at IS NULL OR d.acked_edits = coalesce(e.edits, 0))
    FROM outbox.deliveries d, outbox.events_pending e
    WHERE d.event_id = h.event_id AND d.line + 0 = h.line AND d.seq + 0 = h.seq AND d.destination || '' = h.destination
      AND e.id = h.event_id AND e.seq + 0 = h.seq LIMIT 1), false);
