-- Whether an undelivered event's bookkeeping is such that no relay would come to it, or that it would wait with no reason.
-- It takes columns and not the row, which would load the payload.
CREATE OR REPLACE FUNCTION outbox.is_stranded(
    id uuid, stage text, waiting_for jsonb, parked_for text[], deliver_at timestamptz, reroute_at timestamptz, last_error text
) RETURNS boolean LANGUAGE sql STABLE
RETURN CASE
    WHEN stage = 'ready' AND waiting_for IS NULL THEN false
    WHEN stage = 'delayed' THEN deliver_at IS NULL OR reroute_at IS NOT NULL OR waiting_for IS NOT NULL
    WHEN stage = 'unrouted' THEN (reroute_at < 'infinity') IS NOT TRUE OR last_error IS NULL OR waiting_for IS NOT NULL
    WHEN stage NOT IN ('ready', 'parked') OR last_error IS NULL OR jsonb_typeof(waiting_for) <> 'object' THEN true
    WHEN (stage = 'parked') <> (coalesce(waiting_for, '{}') = '{}') THEN true
    WHEN stage = 'ready' AND parked_for IS NULL THEN false
    ELSE (SELECT array_agg(d.destination COLLATE "default") @> coalesce(parked_for, '{}')
          FROM outbox.deliveries d WHERE d.event_id = is_stranded.id) IS NOT TRUE
END;
