-- State how long a consumer's claims are kept, whatever a purge asks for. NULL withdraws that.
CREATE OR REPLACE FUNCTION inbox.keep_claims(consumer text, retention interval) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM inbox.check_consumer(consumer);
    IF retention IS NULL THEN
        DELETE FROM inbox.retentions r WHERE r.consumer = keep_claims.consumer;
    ELSIF retention < interval '0' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the retention must not be negative';
    ELSE
        -- A purge subtracts it from the time, and no timestamp is much older than the cap.
        INSERT INTO inbox.retentions VALUES (consumer, least(retention, interval '1000 years'))
        ON CONFLICT ON CONSTRAINT retentions_pkey DO UPDATE SET retention = excluded.retention;
    END IF;
END $$;
