-- True for the first claim, false for a repeat. Call it in the transaction that has the effect.
-- With an aggregate, it first waits for this consumer's other transactions on that aggregate.
CREATE OR REPLACE FUNCTION inbox.claim(
    consumer text, event_id text, aggregate_type text DEFAULT NULL, aggregate_id text DEFAULT NULL
) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM inbox.check_consumer(consumer);
    IF aggregate_id <> '' THEN
        PERFORM inbox.lock(inbox.lock_key(consumer, event_id, aggregate_type, aggregate_id));
    END IF;
    IF starts_with(event_id, 'scoped:') THEN
        PERFORM FROM inbox.claims c WHERE c.consumer = claim.consumer AND c.event_id = inbox.unscoped(claim.event_id);
        IF FOUND THEN
            RETURN false;
        END IF;
    END IF;
    IF current_setting('transaction_isolation') = 'read committed' THEN
        INSERT INTO inbox.claims VALUES (claim.consumer, inbox.event_key(claim.event_id)) ON CONFLICT DO NOTHING;
        RETURN FOUND;
    END IF;
    -- At stricter levels ON CONFLICT fails on a claim newer than the snapshot, though the answer is known.
    BEGIN
        INSERT INTO inbox.claims VALUES (claim.consumer, inbox.event_key(claim.event_id));
        RETURN true;
    EXCEPTION WHEN unique_violation THEN
        RETURN false;
    END;
END $$;
