-- Gives up on undelivered events, which lets the events behind them go.
CREATE OR REPLACE FUNCTION outbox.discard(ids uuid[], at_destination text, why text) RETURNS uuid[] LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
SET row_security = off AS $$
DECLARE
    outcomes outbox.outcome[];
BEGIN
    PERFORM outbox.lock_deliveries();
    outcomes := ARRAY(
        SELECT (event_id, seq, line, destination, 'discarded', NULL, NULL, NULL, why, NULL, NULL)::outbox.outcome
        FROM outbox.deliveries WHERE event_id = ANY (ids) AND (at_destination IS NULL OR destination = at_destination)
        UNION ALL
        -- Events that are not parked have no deliveries, so they can only be discarded whole.
        SELECT (id, seq, aggregate_key, '', 'discarded', NULL, NULL, NULL, why, NULL, NULL)::outbox.outcome
        FROM outbox.events_pending WHERE id = ANY (ids) AND at_destination IS NULL);
    PERFORM outbox.conclude(outcomes, true);
    RETURN ARRAY(SELECT DISTINCT id FROM unnest(outcomes));
END
$$;
