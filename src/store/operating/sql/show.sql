-- Every use of one ID, the latest first, each with what it still has to do.
SELECT coalesce(json_agg($summary || jsonb_build_object(
    'schema_version', e.schema_version, 'content_type', left(e.content_type, 1024), 'too_large', e.too_large,
    'content', CASE WHEN $content AND e.too_large IS NULL THEN
        jsonb_build_object('headers', e.headers::text, 'payload', e.payload::text, 'payload_hex', encode(e.payload_bytes, 'hex'))
    END,
    'deliveries', ARRAY(
        SELECT jsonb_build_object(
            'destination', d.destination, 'topic', d.topic, 'owner', d.owner, 'attempts', d.attempts,
            'reason', d.reason, 'held_by', head.event_id,
            'next_try_at', CASE WHEN head.event_id IS NULL THEN nullif(d.next_try_at, 'infinity') END,
            'state', CASE WHEN d.next_try_at = 'infinity' THEN 'dead' WHEN head.event_id IS NOT NULL THEN 'held'
                          WHEN d.attempts > 0 THEN 'retrying' ELSE 'waiting' END,
            'holding', jsonb_build_object('exact', behind.events <= $exact, 'value', CASE
                WHEN behind.events <= $exact THEN behind.events
                ELSE greatest(behind.events, (
                    SELECT sum(weight) FROM outbox.sample_pages('outbox.deliveries', 400), LATERAL (
                        SELECT * FROM outbox.deliveries WHERE ctid BETWEEN first_row AND last_row OFFSET 0) b
                    WHERE (b.line, b.destination) = (d.line, d.destination) AND b.seq > e.seq))
            END),
            'holding_next', ARRAY(
                SELECT b.event_id FROM outbox.deliveries b
                WHERE (b.line, b.destination) = (d.line, d.destination) AND b.seq > e.seq ORDER BY b.seq LIMIT 5))
        FROM outbox.outstanding(e.id, e.seq, e.stage, e.waiting_for, e.last_error, e.attempts, e.reroute_at) d
        LEFT JOIN LATERAL (
            SELECT h.event_id FROM outbox.deliveries h
            WHERE (h.line, h.destination) = (d.line, d.destination) AND h.seq < e.seq ORDER BY h.seq LIMIT 1
        ) head ON true,
        LATERAL (
            SELECT count(*) AS events FROM (
                SELECT FROM outbox.deliveries b
                WHERE (b.line, b.destination) = (d.line, d.destination) AND b.seq > e.seq ORDER BY b.seq LIMIT $exact + 1) b
        ) behind
        WHERE e.status IN ('PENDING', 'DEAD') ORDER BY d.destination)
) ORDER BY e.seq DESC), '[]')
FROM (
    SELECT * FROM (SELECT * FROM outbox.events WHERE id = $id OFFSET 0) uses ORDER BY seq DESC LIMIT $uses
) e
