-- The whole of `status`, in one snapshot. Every count stops just past the limit, and stays within one index.
WITH RECURSIVE sample AS MATERIALIZED (
    SELECT status, stage, count(*) AS seen, sum(weight)::bigint AS events FROM (
        SELECT e.*, weight FROM outbox.sample_pages('outbox.events_pending', 400), LATERAL (
            SELECT status, CASE WHEN stage = 'unrouted' THEN 'parked' WHEN stage = 'ready' AND waiting_for IS NOT NULL THEN 'behind' ELSE stage END AS stage
            FROM outbox.events_pending WHERE ctid BETWEEN first_row AND last_row OFFSET 0) e
        UNION ALL
        SELECT e.*, weight FROM outbox.sample_pages('outbox.events_history', 400), LATERAL (
            SELECT status, '' FROM outbox.events_history WHERE ctid BETWEEN first_row AND last_row OFFSET 0) e
    ) sampled GROUP BY status, stage
), plenty AS MATERIALIZED (
    -- What the sample shows to be far past the limit is not counted at all. Small tables need no sample.
    SELECT status, stage, $exact + 1 AS counted FROM sample
    WHERE events > 2 * $exact AND seen > 500
      AND (SELECT pg_relation_size('outbox.events_pending') + pg_relation_size('outbox.events_history') > 200 * $exact)
), ready AS MATERIALIZED (
    -- The front of the ready events, by who has yet to come to them. Where there are plenty, a little of it will do.
    SELECT waiting_for, count(*) AS events, count(*) FILTER (WHERE status = 'PENDING') AS pending, (array_agg(id))[1] AS example
    FROM (SELECT id, status, waiting_for FROM outbox.events_pending WHERE stage = 'ready' ORDER BY seq
          LIMIT CASE WHEN EXISTS (SELECT FROM plenty WHERE stage IN ('ready', 'behind')) THEN 5000 ELSE $exact + 1 END) front
    GROUP BY waiting_for
), unrouted AS MATERIALIZED (
    SELECT last_error, status, count(*) AS events, (array_agg(id))[1] AS example
    FROM (SELECT id, status, last_error FROM outbox.events_pending WHERE stage = 'unrouted'
          ORDER BY coalesce(reroute_at, deliver_at) LIMIT $exact + 1) front
    GROUP BY last_error, status
), whole AS MATERIALIZED (
    SELECT NOT EXISTS (SELECT FROM plenty WHERE stage IN ('ready', 'behind'))
               AND (SELECT coalesce(sum(events), 0) <= $exact FROM ready) AS ready,
           (SELECT coalesce(sum(events), 0) <= $exact FROM unrouted) AS unrouted
), counted AS MATERIALIZED (
    SELECT
        CASE WHEN (SELECT ready FROM whole) THEN (SELECT coalesce(sum(pending), 0)::bigint FROM ready) ELSE $exact + 1 END AS ready,
        -- NULL when some are behind at a destination, and not all of those were counted.
        CASE WHEN (SELECT ready FROM whole) OR NOT EXISTS (
                 SELECT FROM sample WHERE stage = 'behind' UNION ALL SELECT FROM ready WHERE waiting_for IS NOT NULL)
             THEN (SELECT coalesce(sum(pending), 0)::bigint FROM ready WHERE waiting_for IS NOT NULL) END AS behind,
        coalesce((SELECT min(counted) FROM plenty WHERE status = 'PENDING' AND stage IN ('parked', 'delayed')), (
            SELECT count(*) FROM (SELECT FROM outbox.events_pending WHERE (stage <> 'ready' OR status <> 'PENDING') AND status = 'PENDING'
                                  ORDER BY seq LIMIT $exact + 1) c)) AS aside,
        coalesce((SELECT min(counted) FROM plenty WHERE status = 'DEAD'), (
            SELECT count(*) FROM (SELECT FROM outbox.events_pending WHERE (stage <> 'ready' OR status <> 'PENDING') AND status = 'DEAD'
                                  ORDER BY seq LIMIT $exact + 1) c)) AS dead,
        coalesce((SELECT min(counted) FROM plenty WHERE stage = 'delayed'), (
            SELECT count(*) FROM (SELECT FROM outbox.events_pending WHERE stage = 'delayed'
                                  ORDER BY coalesce(reroute_at, deliver_at) LIMIT $exact + 1) c)) AS delayed,
        coalesce((SELECT min(counted) FROM plenty WHERE status = 'DISCARDED'), (
            SELECT count(*) FROM (SELECT FROM outbox.events_history WHERE status = 'DISCARDED'
                                  ORDER BY coalesce(processed_at, created_at) DESC LIMIT $exact + 1) c)) AS discarded
), derived AS MATERIALIZED (
    -- No index holds only these, so each is a difference. It is NULL when both of its terms are past the limit.
    SELECT *,
        coalesce((SELECT min(counted) FROM plenty WHERE status = 'PENDING' AND stage = 'parked'), CASE
            WHEN aside <= $exact OR delayed = 0 THEN greatest(aside - delayed, 0)
            WHEN dead <= $exact THEN (
                SELECT greatest(count(*) - dead + (SELECT coalesce(sum(events), 0)::bigint FROM unrouted), 0)
                FROM (SELECT DISTINCT event_id FROM outbox.deliveries ORDER BY event_id LIMIT $exact + 1 + dead) c)
        END) AS held,
        coalesce((SELECT min(counted) FROM plenty WHERE status = 'PROCESSED'), CASE WHEN discarded <= $exact THEN (
            SELECT count(*) - discarded
            FROM (SELECT FROM outbox.events_history ORDER BY coalesce(processed_at, created_at) DESC LIMIT $exact + 1 + discarded) c)
        END) AS processed
    FROM counted
), counts AS (
    SELECT name, json_build_object(
        'exact', coalesce(counted <= $exact, false),
        'value', CASE WHEN counted <= $exact THEN counted ELSE greatest(0, counted, (
            SELECT sum(events) FROM sample WHERE status = of_status AND (of_stages IS NULL OR stage = ANY (of_stages))))
        END) AS count
    FROM derived, LATERAL (VALUES
        ('pending', ready + aside, 'PENDING', NULL), ('held', held + behind, 'PENDING', '{parked,behind}'::text[]),
        ('delayed', delayed, 'PENDING', '{delayed}'),
        ('dead', dead, 'DEAD', NULL), ('processed', processed, 'PROCESSED', NULL), ('discarded', discarded, 'DISCARDED', NULL)
    ) figures (name, counted, of_status, of_stages)
), oldest AS (
    -- No index orders by age, so this looks at the front of each queue.
    SELECT min(coalesce(deliver_at, created_at)) AS since FROM (
        (SELECT deliver_at, created_at, status FROM outbox.events_pending WHERE stage = 'ready' AND status = 'PENDING' ORDER BY seq LIMIT 5000)
        UNION ALL
        (SELECT deliver_at, created_at, status FROM outbox.events_pending
         WHERE (stage <> 'ready' OR status <> 'PENDING') AND status = 'PENDING' ORDER BY seq LIMIT 5000)
        UNION ALL
        (SELECT deliver_at, created_at, status FROM outbox.events_pending WHERE stage = 'delayed' ORDER BY coalesce(reroute_at, deliver_at) LIMIT 100)
        UNION ALL
        -- Parked events, in case many delayed ones stand before them.
        SELECT e.* FROM (SELECT event_id FROM outbox.deliveries ORDER BY event_id LIMIT 500) d,
        LATERAL (SELECT deliver_at, created_at, status FROM outbox.events_pending WHERE id = d.event_id LIMIT 1) e
    ) fronts WHERE status = 'PENDING'
), awaited AS (
    -- One index probe per destination, however many events wait for it.
    (SELECT destination FROM outbox.holds WHERE next_try_at < 'infinity' ORDER BY destination LIMIT 1)
    UNION ALL
    SELECT next.* FROM awaited a, LATERAL (
        SELECT h.destination FROM outbox.holds h WHERE h.next_try_at < 'infinity' AND h.destination > a.destination
        ORDER BY h.destination LIMIT 1) next
), parked AS MATERIALIZED (
    SELECT coalesce(held + dead <= $exact, false) AS few FROM derived
), failed AS (
    SELECT destination, topic, owner, reason, remedy, next_try_at, event_id, NULL::bigint AS weight FROM outbox.deliveries
    WHERE (SELECT few FROM parked) AND EXISTS (SELECT FROM derived WHERE aside + dead > 0)
    UNION ALL
    SELECT d.*, weight FROM outbox.sample_pages('outbox.deliveries', 100), LATERAL (
        SELECT destination, topic, owner, reason, remedy, next_try_at, event_id FROM outbox.deliveries
        WHERE ctid BETWEEN first_row AND last_row OFFSET 0) d
    WHERE NOT (SELECT few FROM parked)
    UNION ALL
    -- A sample would miss the one event that a million wait behind. It heads their line.
    SELECT d.*, NULL FROM (
        (SELECT line, destination, seq FROM outbox.holds WHERE next_try_at = 'infinity' ORDER BY line LIMIT 500)
        UNION ALL
        SELECT h.* FROM awaited a, LATERAL (
            SELECT line, destination, seq FROM outbox.holds WHERE next_try_at < 'infinity' AND destination = a.destination
            ORDER BY topic, next_try_at LIMIT 500) h
    ) h, LATERAL (
        SELECT destination, topic, owner, reason, remedy, next_try_at, event_id FROM outbox.deliveries d
        WHERE (d.line, d.destination, d.seq) = (h.line, h.destination, h.seq) LIMIT 1) d
    WHERE NOT (SELECT few FROM parked)
), behind AS MATERIALIZED (
    -- What destinations have yet to come to, counted at the front and, if that is not all, estimated from a sample.
    SELECT key AS destination, coalesce(value->>'topic', '') AS topic, value->>'owner' AS owner, value->>'reason' AS reason,
           min(value->>'remedy') AS remedy, (array_agg(example))[1] AS example, greatest(sum(counted), sum(weight)) AS events
    FROM (
        SELECT waiting_for, example, events AS counted, 0 AS weight FROM ready
        UNION ALL
        SELECT e.*, 0, weight FROM outbox.sample_pages('outbox.events_pending', 100), LATERAL (
            SELECT waiting_for, id FROM outbox.events_pending WHERE ctid BETWEEN first_row AND last_row OFFSET 0) e
        WHERE NOT (SELECT ready FROM whole)
    ) seen, jsonb_each(CASE WHEN jsonb_typeof(waiting_for) = 'object' THEN waiting_for END)
    GROUP BY 1, 2, 3, 4
), failures AS (
    SELECT destination, topic, owner, reason, min(remedy) AS remedy, dead, (array_agg(example))[1] AS example,
           json_build_object('value', sum(events), 'exact', bool_and(is_exact)) AS events
    FROM (
        SELECT destination COLLATE "default", topic COLLATE "default", owner, reason, min(remedy) AS remedy,
               next_try_at = 'infinity' AS dead, (array_agg(event_id))[1] AS example,
               greatest(count(*) FILTER (WHERE weight IS NULL), sum(weight)) AS events, (SELECT few FROM parked) AS is_exact
        FROM failed GROUP BY 1, 2, 3, 4, 6
        UNION ALL
        SELECT destination, topic, owner, reason, remedy, false, example, events, (SELECT ready FROM whole) FROM behind
        UNION ALL
        SELECT NULL, '', NULL, last_error, NULL, status = 'DEAD', example, events, (SELECT unrouted FROM whole) FROM unrouted
    ) groups
    WHERE reason IS NOT NULL GROUP BY 1, 2, 3, 4, 6 ORDER BY sum(events) DESC, 1, 2, 3, 4, 6 LIMIT $groups + 1
), snapshots AS (
    -- xact_start is NULL for other roles' sessions, unless this one has pg_read_all_stats.
    SELECT xact_start AS since, greatest(age(backend_xmin), age(backend_xid)) AS transactions FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid() AND num_nonnulls(backend_xmin, backend_xid) > 0
      AND usesysid IS NOT NULL
    UNION ALL
    SELECT prepared, age(transaction) FROM pg_prepared_xacts WHERE database = current_database()
)
SELECT (SELECT jsonb_object_agg(name, count) FROM counts) || jsonb_build_object(
    'at', now(),
    -- A time to come, or none, gives 0. The lower bound is there because created_at may be -infinity.
    'oldest_pending_age_seconds', (SELECT extract(epoch FROM now() - greatest(least(since, now()), '0001-01-01')) FROM oldest),
    'oldest_snapshot_age_seconds', (
        SELECT CASE WHEN count(*) = 0 OR count(since) > 0 THEN extract(epoch FROM now() - least(min(since), now())) END FROM snapshots),
    'oldest_snapshot_age_transactions', (SELECT greatest(max(transactions), 0) FROM snapshots),
    'awaited', ARRAY(SELECT destination COLLATE "default" FROM awaited UNION SELECT destination FROM behind),
    'failures', ARRAY(SELECT to_jsonb(f) FROM failures f),
    'adoptions', outbox.adoption_health(),
    'relays', ARRAY(
        SELECT jsonb_build_object(
            'id', id, 'live', expires_at > now(), 'started_at', started_at, 'seen_at', seen_at, 'report', report,
            'standby', standby,
            'lanes', (SELECT count(*) FROM outbox.lanes WHERE owner = r.id AND expires_at > now()))
        FROM outbox.relays r ORDER BY expires_at > now() DESC, started_at LIMIT 1000))
