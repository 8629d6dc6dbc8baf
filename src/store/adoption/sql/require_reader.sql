-- Guards the functions that run as the outbox's owner: only a relay, an operator or the owner gets past it.
CREATE OR REPLACE FUNCTION outbox.require_reader() RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT has_table_privilege(coalesce(nullif(current_setting('role'), 'none'), session_user), 'outbox.adoptions', 'SELECT') THEN
        RAISE insufficient_privilege USING MESSAGE = 'permission denied for table adoptions';
    END IF;
END
$$;
