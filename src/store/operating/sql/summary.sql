-- The event `e` without its content. The database accepts identifiers of any length, so they are cut short.
jsonb_build_object(
    'id', e.id, 'sequence', e.seq, 'status', e.status, 'event_type', left(e.event_type, 1024),
    'aggregate_type', left(e.aggregate_type, 1024), 'aggregate_id', left(e.aggregate_id, 1024),
    'created_at', e.created_at, 'deliver_at', e.deliver_at, 'finished_at', e.processed_at, 'attempts', e.attempts,
    'last_error', left(e.last_error, 4096), 'delivered_to', coalesce(e.delivered_to, '{}'))
