-- Moves the events at `ctids` to the history, and returns how many it moved. With a retention of zero it deletes
-- them, unless an operator has `discarded` them. Unlike an UPDATE of their status, it never fails a concurrent statement.
--
-- Unless the caller has `locked` the rows, it leaves those that have been edited or that another destination lacks, and
-- the caller must roll back if any is left.
CREATE OR REPLACE FUNCTION outbox.archive(ctids tid[], locked boolean, acked text[], dropped text, discarded text)
RETURNS integer LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off AS $$
DECLARE
    moved integer;
BEGIN
    -- Both halves see the same rows, which is a third cheaper than passing them on with RETURNING.
    EXECUTE format($statement$
        WITH kept AS (
            INSERT INTO outbox.events_history (%s, processed_at, delivered_to, status, last_error) OVERRIDING SYSTEM VALUE
            SELECT %s, now(), so_far.takers,
                   CASE WHEN so_far.given_up IS NULL AND so_far.takers IS NOT NULL THEN 'PROCESSED' ELSE 'DISCARDED' END,
                   CASE WHEN attempts = 0 THEN coalesce(so_far.given_up, $4)
                        ELSE nullif(concat_ws('; ', coalesce(so_far.given_up, $4), last_error), '') END
            FROM outbox.events_pending e, LATERAL (
                -- Until a relay has recorded anything, these two columns hold whatever the writer put there.
                SELECT CASE WHEN delivered_to IS NULL OR (waiting_for IS NULL AND stage <> 'parked') THEN $3
                            WHEN delivered_to @> $3 THEN delivered_to ELSE delivered_to || $3 END,
                       coalesce($5, CASE WHEN waiting_for IS NOT NULL OR stage = 'parked' THEN discard_reason END)
            ) so_far (takers, given_up)
            WHERE $6 AND e.ctid = ANY ($1)
            %s
        )
        DELETE FROM outbox.events_pending WHERE ctid = ANY ($1)
          AND ($2 OR (stage = 'ready' AND edits IS NULL AND parked_for IS NULL
                      AND (waiting_for IS NULL OR waiting_for - $3 = '{}')))
        $statement$, outbox.copied_columns(''::text, '{}'::name[]), outbox.copied_columns('e.'::text, '{}'::name[]),
        -- A row that was restored after it had been delivered is in the history already. Looking for it takes time,
        -- so only the careful way does.
        CASE WHEN locked THEN 'ON CONFLICT (id, seq) DO NOTHING' END)
    USING ctids, locked, acked, dropped, discarded, discarded IS NOT NULL OR outbox.retention() > interval '0';
    GET DIAGNOSTICS moved = ROW_COUNT;
    RETURN moved;
END
$$;
