CREATE OR REPLACE FUNCTION inbox.check_consumer(consumer text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF coalesce(octet_length(consumer), 0) NOT BETWEEN 1 AND 512 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the consumer name must have 1 to 512 bytes';
    END IF;
END $$;
