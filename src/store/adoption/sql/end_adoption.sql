-- Removes an adoption. Its table may be gone. What is queued is forwarded first, and what is kept stops it.
CREATE OR REPLACE FUNCTION outbox.end_adoption(adoption text) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM outbox.adoptions JOIN pg_class ON oid = source WHERE name = adoption AND stage = 'copying') THEN
        RAISE 'the backfill of % has not finished; run `outboxd adopt` on it first', adoption;
    END IF;
    IF EXISTS (SELECT FROM outbox.adoption_failures WHERE name = adoption) THEN
        RAISE 'rows of % are kept and have not been forwarded; run `outboxd adopt` on it first', adoption;
    END IF;
    PERFORM outbox.drain_adoption(adoption, NULL);
    DELETE FROM outbox.adoptions WHERE name = adoption;
    PERFORM outbox.detach_all(adoption);
END
$$;
