-- Moves an adoption to a stage, and tells its trigger whether to queue new rows. The trigger asks a function and not
-- the row, because a writer with an older snapshot must see the change too.
CREATE OR REPLACE FUNCTION outbox.set_stage(adoption text, next_stage text) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    routine text := outbox.adoption_function(adoption, 'queueing');
BEGIN
    UPDATE outbox.adoptions SET stage = next_stage WHERE name = adoption;
    EXECUTE format('CREATE OR REPLACE FUNCTION %s() RETURNS boolean LANGUAGE sql STABLE RETURN %s',
                   routine, (next_stage <> 'forwarding')::text);
    EXECUTE format('ALTER FUNCTION %s OWNER TO %s', routine,
                   (SELECT relowner::regrole FROM pg_class WHERE oid = 'outbox.events'::regclass));
END
$$;
