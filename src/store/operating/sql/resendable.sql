-- What a replay sends for the finished row `found`: the latest row with its ID. Nothing, if that row is another
-- event or ended otherwise, or if the ID is waiting now. A resend keeps created_at, so the first row with that time
-- gives the event's place among those of its aggregate.
SELECT json_build_array(
    (SELECT h.seq FROM outbox.events_history h WHERE h.id = found.id AND h.created_at = latest.created_at ORDER BY h.seq LIMIT 1),
    found.id, latest.seq, latest.size, true)
FROM (SELECT seq, size, status, created_at FROM outbox.events_history WHERE id = found.id ORDER BY seq DESC LIMIT 1) latest
WHERE (latest.created_at, latest.status) = (found.created_at, found.status)
  AND (SELECT true FROM outbox.events_pending WHERE id = found.id) IS NULL
