-- Records any outcomes, and parks the deliveries that are not done. Running it twice changes nothing more.
--
-- An outcome's `kind` is 'acked', 'dropped', 'rejected' (which costs an attempt), 'waiting' or 'not_sent'. Its `attempts` and
-- `edits` are as the relay read them, and a rejection with no `delay_ms` makes the delivery DEAD. Its `route` is a key of
-- `routes`, which holds values for waiting_for. If the database refuses to mark an event, it returns why.
CREATE OR REPLACE FUNCTION outbox.record(relay uuid, outcomes jsonb, routes jsonb) RETURNS json
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    of_event jsonb;
    constraint_at_fault text;
    refusal text;
BEGIN
    PERFORM outbox.lock_deliveries();
    BEGIN
        PERFORM outbox.apply_outcomes(relay, outcomes, routes, NULL::text);
    EXCEPTION WHEN OTHERS THEN
        -- One event that can never be marked must not take the others with it.
        FOR of_event IN
            SELECT jsonb_agg(o) FROM jsonb_array_elements(outcomes) o GROUP BY o->'seq', o->'id' ORDER BY o->'seq'
        LOOP
            BEGIN
                PERFORM outbox.apply_outcomes(relay, of_event, routes, NULL::text);
            EXCEPTION WHEN OTHERS THEN
                -- The error's own message may quote the row.
                GET STACKED DIAGNOSTICS constraint_at_fault = CONSTRAINT_NAME;
                refusal := format('the database refuses to mark it (%s)',
                                  concat_ws(', constraint ', 'SQLSTATE ' || SQLSTATE, nullif(constraint_at_fault, '')));
                PERFORM outbox.apply_outcomes(relay, of_event, routes, refusal);
            END;
        END LOOP;
    END;
    RETURN to_json(refusal);
END
$$;
