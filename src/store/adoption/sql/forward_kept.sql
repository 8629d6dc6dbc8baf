-- Reads each kept row again with the present mapping. One that still fails stays.
CREATE OR REPLACE FUNCTION outbox.forward_kept(adoption text) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    reread text := format('SELECT ARRAY(SELECT r FROM %s($1, $2, $3) r)', outbox.adoption_function(adoption, 'reread'));
    kept outbox.adoption_failures;
    -- Empty for a row that is not to be forwarded.
    events outbox.adopted_row[];
BEGIN
    FOR kept IN SELECT * FROM outbox.adoption_failures WHERE name = adoption ORDER BY place LOOP
        BEGIN
            EXECUTE reread INTO events USING kept.columns, kept.texts, kept.screened;
        EXCEPTION WHEN OTHERS THEN
            UPDATE outbox.adoption_failures SET failure = SQLSTATE WHERE name = adoption AND place = kept.place;
            CONTINUE;
        END;
        IF cardinality(events) = 1 AND NOT EXISTS (SELECT FROM outbox.is_queued(adoption, events[1])) THEN
            PERFORM outbox.forward(adoption, events[1], true);
        END IF;
        DELETE FROM outbox.adoption_failures WHERE name = adoption AND place = kept.place;
    END LOOP;
END
$$;
