-- The quick way to record acknowledgements. It does all that it is given or, if anything is unusual, does nothing and
-- returns false. The relay then calls outbox.record, which copes with everything.
--
-- `ctids` are where the events were read. Each of the `groups` takes the next `events` of them, in rising order, and says
-- who `acked` them and which destinations they are still `waiting_for`.
CREATE OR REPLACE FUNCTION outbox.mark(ctids tid[], ids uuid[], seqs int8multirange, groups jsonb) RETURNS boolean
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET lock_timeout = '50ms' AS $$
#variable_conflict use_variable
DECLARE
    alike record;
    taken integer := 0;
    their_ids uuid[];
    their_ctids tid[];
    marked integer;
BEGIN
    -- An aggregate's marks commit in order, so none may pass an acknowledgement that could not be marked.
    IF EXISTS (SELECT FROM outbox.deliveries WHERE acked_at IS NOT NULL) THEN
        PERFORM FROM outbox.events_pending e WHERE e.id = ANY (ids)
            AND (SELECT true FROM outbox.deliveries d WHERE d.line = e.aggregate_key AND d.acked_at IS NOT NULL LIMIT 1) LIMIT 1;
        IF FOUND THEN
            RETURN false;
        END IF;
    END IF;

    FOR alike IN
        SELECT *, outbox.waiting_reason(g.waiting_for) AS reason
        FROM jsonb_to_recordset(groups) g (events integer, acked text[], waiting_for jsonb)
    LOOP
        their_ids := ids[taken + 1 : taken + alike.events];
        their_ctids := ctids[taken + 1 : taken + alike.events];
        taken := taken + alike.events;
        -- A ctid, an ID and a sequence number can each come to name another event, so all three must match. That stays
        -- true: the caller's snapshot keeps vacuum from giving any of these ctids to another row.
        IF their_ids <> ARRAY(SELECT id FROM outbox.events_pending WHERE ctid = ANY (their_ctids) AND seq <@ seqs) THEN
            their_ctids := ARRAY(SELECT ctid FROM outbox.events_pending WHERE id = ANY (their_ids) AND seq <@ seqs);
        END IF;

        IF alike.waiting_for IS NULL THEN
            marked := outbox.archive(their_ctids, false, alike.acked, NULL::text, NULL::text);
        ELSE
            UPDATE outbox.events_pending
            SET waiting_for = coalesce(waiting_for - alike.acked, alike.waiting_for), last_error = alike.reason,
                delivered_to = CASE WHEN waiting_for IS NOT NULL THEN delivered_to END || alike.acked,
                discard_reason = CASE WHEN waiting_for IS NOT NULL THEN discard_reason END
            WHERE ctid = ANY (their_ctids) AND stage = 'ready' AND edits IS NULL AND parked_for IS NULL
              AND (waiting_for IS NULL OR (waiting_for ?& alike.acked AND waiting_for - alike.acked <> '{}'));
            GET DIAGNOSTICS marked = ROW_COUNT;
        END IF;
        IF marked < alike.events THEN
            RAISE no_data_found;
        END IF;
    END LOOP;
    RETURN true;
EXCEPTION WHEN OTHERS THEN
    RETURN false;
END
$$;
