-- The work of outbox.record. With a `refusal`, it leaves the events' own rows alone, and gives that as the reason.
--
-- An outcome either closes its delivery, or leaves a row in outbox.deliveries. That includes an acknowledgement whose
-- event cannot be marked now, so that no relay sends it again, and its aggregate's later ones, so that marks keep their order.
CREATE OR REPLACE FUNCTION outbox.apply_outcomes(relay uuid, outcomes jsonb, routes jsonb, refusal text) RETURNS void
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_memoize = off SET work_mem = '32MB' AS $$
#variable_conflict use_variable
DECLARE
    leased integer[] := outbox.lanes_of(relay);
    locked uuid[];
    unmarked jsonb;
    lines bigint[];
    destinations text[];
    changes jsonb;
BEGIN
    locked := ARRAY(
        SELECT id FROM outbox.events_pending
        WHERE refusal IS NULL AND id = ANY (ARRAY(SELECT id FROM jsonb_to_recordset(outcomes) o (id uuid)))
        FOR UPDATE SKIP LOCKED);
    -- For each line and destination, the first acknowledgement that is unmarked and not among these outcomes.
    IF EXISTS (SELECT FROM outbox.deliveries WHERE acked_at IS NOT NULL) THEN
        SELECT jsonb_object_agg(concat(line, ' ', destination), first_seq) INTO unmarked FROM (
            SELECT line, destination, min(seq) AS first_seq FROM outbox.deliveries
            WHERE acked_at IS NOT NULL AND line = ANY (ARRAY(SELECT line FROM jsonb_to_recordset(outcomes) o (line bigint)))
              AND (event_id, destination) NOT IN (
                  SELECT id, destination FROM jsonb_to_recordset(outcomes) o (id uuid, destination text, kind text) WHERE kind = 'acked')
            GROUP BY line, destination) firsts;
    END IF;

    WITH found AS MATERIALIZED (
        SELECT o.id, o.seq, coalesce(d.line, o.line) AS line, o.destination, o.kind, o.edits, o.attempts, o.delay_ms,
               o.topic, o.owner, o.reason, o.remedy, o.route, d.ctid AS delivery, d.acked_at,
               e.edits IS NULL AS is_gone, e.edits <> o.edits AS is_edited, o.id IN (SELECT unnest(locked)) AS is_writable,
               -- A failure counts only under the current lease, and only against the attempt that the relay read.
               outbox.lane_of(o.line) = ANY (leased) AND coalesce(d.attempts, 0) = o.attempts AND d.acked_at IS NULL
                   AND d.next_try_at IS DISTINCT FROM 'infinity' AS failure_counts
        FROM jsonb_to_recordset(outcomes) o (
            id uuid, seq bigint, edits integer, line bigint, destination text, kind text, attempts integer, delay_ms bigint,
            topic text, owner text, reason text, remedy text, route integer)
        LEFT JOIN LATERAL (
            -- `+ 0` and `|| ''` keep the planner on the indexes by ID.
            SELECT coalesce(e.edits, 0) AS edits,
                   e.stage = 'ready' AND (e.waiting_for IS NULL OR e.waiting_for ? o.destination) AS is_waiting
            FROM outbox.events_pending e WHERE e.id = o.id AND e.seq + 0 = o.seq LIMIT 1
        ) e ON true
        LEFT JOIN LATERAL (
            SELECT d.ctid, d.line, d.attempts, d.next_try_at, d.acked_at FROM outbox.deliveries d
            WHERE d.event_id = o.id AND d.seq + 0 = o.seq AND d.destination || '' = o.destination LIMIT 1
        ) d ON true
        -- Otherwise the destination is done with it, as when this runs for a second time.
        WHERE e.is_waiting OR d.ctid IS NOT NULL
    ), judged AS MATERIALIZED (
        SELECT *, is_gone OR CASE kind
            WHEN 'dropped' THEN is_writable
            WHEN 'acked' THEN (seq > (unmarked->concat(line, ' ', destination))::bigint) IS NOT TRUE AND NOT
                bool_or(kind = 'acked' AND NOT is_gone AND (is_edited OR NOT is_writable)) OVER (PARTITION BY line, destination ORDER BY seq)
            ELSE false
        END AS closes
        FROM found
    ), staying AS MATERIALIZED (
        SELECT j.id, j.seq, j.line, j.destination, j.topic, j.owner, j.delivery, is_news, state.*,
               CASE WHEN kind = 'acked' THEN coalesce(j.acked_at, now()) END AS acked_at,
               CASE WHEN kind = 'acked' THEN j.edits END AS acked_edits
        FROM judged j, LATERAL (SELECT kind IN ('acked', 'dropped') OR (kind <> 'not_sent' AND failure_counts)) news (is_news),
        LATERAL (
            SELECT CASE WHEN NOT is_news THEN 0 ELSE j.attempts + (kind = 'rejected')::integer END, now(), NULL, NULL
            WHERE NOT is_news OR (kind = 'acked' AND is_writable)
            UNION ALL
            SELECT j.attempts + (kind = 'rejected')::integer, coalesce(now() + delay_ms * interval '1 ms', 'infinity'), reason, remedy
            WHERE is_news AND kind IN ('rejected', 'waiting')
            UNION ALL
            -- The wait is as long as the trouble has lasted, so it doubles.
            SELECT j.attempts, now() + least(greatest(now() - j.acked_at, '500 ms'), '10 s'),
                   format('%s: it has been sent, but %s; %s', j.destination, coalesce(refusal, 'another transaction has locked its row'), fix), fix
            FROM (SELECT CASE WHEN refusal IS NULL THEN 'end that transaction, which `outboxd doctor` names'
                              ELSE 'remove the constraint, trigger or revoked grant that is in the way' END) advice (fix)
            WHERE kind IN ('acked', 'dropped') AND NOT is_writable
        ) state (attempts, next_try_at, reason, remedy)
        WHERE NOT closes
    ), closed AS (
        DELETE FROM outbox.deliveries WHERE ctid = ANY (ARRAY(SELECT delivery FROM judged WHERE closes))
    ), opened AS (
        INSERT INTO outbox.deliveries (line, seq, event_id, destination, topic, owner, attempts, next_try_at, reason, remedy,
                                       acked_at, acked_edits)
        SELECT line, seq, id, destination, topic, owner, attempts, next_try_at, reason, remedy, acked_at, acked_edits
        FROM staying WHERE delivery IS NULL ON CONFLICT DO NOTHING
    ), updated AS (
        UPDATE outbox.deliveries d
        SET (topic, owner, attempts, next_try_at, reason, remedy, acked_at, acked_edits) =
            (s.topic, s.owner, s.attempts, s.next_try_at, s.reason, s.remedy, s.acked_at, s.acked_edits)
        FROM staying s WHERE d.ctid = s.delivery AND s.is_news
    )
    SELECT touched.*, (
        SELECT jsonb_agg(events) FROM (
            SELECT id, seq, routes->min(route)::text AS route, array_agg(destination) FILTER (WHERE closes) AS closed,
                   array_agg(destination) FILTER (WHERE closes AND kind = 'acked') AS acked,
                   min(reason) FILTER (WHERE closes AND kind = 'dropped') AS dropped
            FROM judged WHERE is_writable AND NOT is_gone GROUP BY id, seq) events)
    INTO lines, destinations, changes
    FROM (SELECT array_agg(line), array_agg(destination) FROM judged WHERE delivery IS NOT NULL OR NOT closes) touched;

    -- A discard cannot recall a send that was under way, but the history must say who has the event.
    UPDATE outbox.events_history h SET delivered_to = h.delivered_to || late.destinations
    FROM (
        SELECT finished.place, array_agg(o.destination) AS destinations
        FROM jsonb_to_recordset(outcomes) o (id uuid, seq bigint, kind text, destination text), LATERAL (
            SELECT h.ctid AS place FROM outbox.events_history h
            WHERE h.id = o.id AND h.seq + 0 = o.seq AND h.status || '' = 'DISCARDED' AND (o.destination = ANY (h.delivered_to)) IS NOT TRUE
            FOR UPDATE SKIP LOCKED
        ) finished
        WHERE o.kind = 'acked' AND refusal IS NULL AND o.id NOT IN (SELECT unnest(locked)) GROUP BY finished.place
    ) late WHERE h.ctid = late.place;

    PERFORM outbox.update_holds(lines, destinations);
    PERFORM outbox.update_events(changes);
END
$$;
