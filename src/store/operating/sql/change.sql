$call FROM (
    -- The filter is tested again, because an event that was DEAD may be on its way by now. Where it picks out no delivery
    -- of an event, the destination is NULL, which stands for the whole event.
    SELECT coalesce(array_agg(e.id), '{}') AS ids, coalesce(array_agg(picked.destination), '{}') AS destinations
    -- `OFFSET 0` keeps the planner on the primary key.
    FROM (SELECT * FROM outbox.events_pending WHERE id = ANY ($ids) OFFSET 0) e
    LEFT JOIN LATERAL (
        SELECT d.destination FROM outbox.outstanding(e.id, e.seq, e.stage, e.waiting_for, e.last_error, e.attempts, e.reroute_at) d
        WHERE ($delivery_matches) IS TRUE OFFSET 0
    ) picked ON true
    WHERE ($event_matches) IS TRUE
) chosen
