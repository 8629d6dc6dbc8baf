-- Discards ready events whose route leads nowhere, on purpose. A row that is locked stays, and is found again later.
CREATE OR REPLACE FUNCTION outbox.drop_events(ids uuid[]) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
#variable_conflict use_variable
DECLARE
    ctids tid[] := ARRAY(
        -- `|| ''` keeps the planner on the index by ID.
        SELECT ctid FROM outbox.events_pending WHERE id = ANY (ids) AND stage || '' = 'ready' AND waiting_for IS NULL
        FOR UPDATE SKIP LOCKED);
BEGIN
    PERFORM outbox.archive(ctids, true, NULL::text[], 'its route leads to no destination that lacks it'::text, NULL::text);
EXCEPTION WHEN integrity_constraint_violation OR raise_exception THEN
    -- Failing would hold up everything else that the relay has to record.
    UPDATE outbox.events_pending SET last_error = format('the database refuses to discard it (SQLSTATE %s)', SQLSTATE)
    WHERE ctid = ANY (ctids) AND last_error IS NULL;
END
$$;
