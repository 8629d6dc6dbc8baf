-- Every function that records a consumer's work starts here. The caller acknowledges a message after its commit, so
-- this also makes that commit outlast a crash of the database.
CREATE OR REPLACE FUNCTION inbox.check_consumer(consumer text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF coalesce(octet_length(consumer), 0) NOT BETWEEN 1 AND 512 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the consumer name must have 1 to 512 bytes';
    END IF;
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
END $$;
