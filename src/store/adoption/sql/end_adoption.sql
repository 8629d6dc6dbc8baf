CREATE OR REPLACE FUNCTION outbox.end_adoption(adoption text) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM outbox.adoptions WHERE name = adoption AND stage = 'forwarding';
    IF NOT FOUND THEN
        RAISE '% is not adopted, or its backfill has not finished; run `outboxd adopt` on it first', adoption;
    END IF;
    PERFORM outbox.detach(adoption, 'forward', 'mark', 'delete');
END
$$;
