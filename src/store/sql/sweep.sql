-- Repairs the relay's bookkeeping after hand edits, partial restores and test suites' cleaners, so that no PENDING event
-- is left where no relay looks. Each call takes the next rows of four walks, and returns the `bookmark` to pass next time.
CREATE OR REPLACE FUNCTION outbox.sweep(bookmark jsonb, max_rows integer) RETURNS jsonb LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_memoize = off SET enable_sort = off AS $$
#variable_conflict use_variable
DECLARE
    start constant bigint := -9223372036854775808;
    next_ready bigint;
    next_aside bigint;
    next_hold bigint;
    next_delivery uuid;
    suspects uuid[];
    lines bigint[];
    destinations text[];
BEGIN
    SELECT CASE WHEN count(*) = max_rows THEN max(seq) END, array_agg(id) FILTER (WHERE is_stranded)
    INTO next_ready, suspects
    FROM (SELECT id, seq, outbox.is_stranded(e.id, e.stage, e.waiting_for, e.parked_for, e.deliver_at, e.reroute_at, e.last_error)
          FROM outbox.events_pending e
          WHERE stage = 'ready' AND seq >= coalesce((bookmark->>'ready')::bigint, start) ORDER BY seq LIMIT max_rows) walked;
    SELECT CASE WHEN count(*) = max_rows THEN max(seq) END, suspects || array_agg(id) FILTER (WHERE is_stranded)
    INTO next_aside, suspects
    FROM (SELECT id, seq, outbox.is_stranded(e.id, e.stage, e.waiting_for, e.parked_for, e.deliver_at, e.reroute_at, e.last_error)
          FROM outbox.events_pending e
          WHERE (stage <> 'ready' OR status <> 'PENDING') AND status = 'PENDING'
            AND seq >= coalesce((bookmark->>'aside')::bigint, start) ORDER BY seq LIMIT max_rows) walked;
    IF suspects IS NOT NULL THEN
        PERFORM outbox.lock_deliveries();
        PERFORM outbox.restage(suspects);
    END IF;

    -- Deliveries that no hold leads to.
    SELECT CASE WHEN count(*) = max_rows THEN max(event_id::text COLLATE "C") END,
           array_agg(line) FILTER (WHERE is_hidden), array_agg(destination) FILTER (WHERE is_hidden)
    INTO next_delivery, lines, destinations
    FROM (SELECT event_id, line, destination,
                 (SELECT h.seq <= d.seq FROM outbox.holds h WHERE (h.line, h.destination) = (d.line, d.destination)) IS NOT TRUE AS is_hidden
          FROM outbox.deliveries d
          WHERE event_id >= coalesce((bookmark->>'delivery')::uuid, '00000000-0000-0000-0000-000000000000')
          ORDER BY event_id LIMIT max_rows) walked;
    IF lines IS NOT NULL THEN
        PERFORM outbox.lock_deliveries();
        PERFORM outbox.update_holds(lines, destinations);
    END IF;

    -- This walk is the fastest, because it finds the DEAD events that were deleted or set to PENDING by hand.
    SELECT CASE WHEN count(*) = 4 * max_rows THEN max(line) END, array_agg(line) FILTER (WHERE NOT outbox.is_sound(h))
    INTO next_hold, lines
    FROM (SELECT line, h FROM outbox.holds h WHERE line >= coalesce((bookmark->>'hold')::bigint, start)
          ORDER BY line LIMIT 4 * max_rows) walked;
    IF lines IS NOT NULL THEN
        PERFORM outbox.repair(lines);
    END IF;

    RETURN jsonb_build_object('ready', next_ready, 'aside', next_aside, 'hold', next_hold, 'delivery', next_delivery);
END
$$;
