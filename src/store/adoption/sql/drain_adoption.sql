-- Forwards the head of the queue, or all of it for NULL. A row that commits late has no order to keep with those
-- that passed it. Release 0.1.0 also queued the old rows, at negative places.
CREATE OR REPLACE FUNCTION outbox.drain_adoption(adoption text, max_rows integer) RETURNS bigint LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    queued record;
    drained bigint := 0;
BEGIN
    FOR queued IN SELECT place, event FROM outbox.adoption_queue WHERE name = adoption ORDER BY place LIMIT max_rows LOOP
        PERFORM outbox.forward(adoption, queued.event, queued.place < 0);
        DELETE FROM outbox.adoption_queue WHERE name = adoption AND place = queued.place;
        drained := drained + 1;
    END LOOP;
    RETURN drained;
END
$$;
