-- One answer per ID, in the order given. An ID given twice is true at most once.
CREATE OR REPLACE FUNCTION inbox.claim_batch(consumer text, event_ids text[]) RETURNS boolean[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    answers boolean[];
BEGIN
    PERFORM inbox.check_consumer(consumer);
    WITH given AS MATERIALIZED (
        SELECT inbox.event_key(id) COLLATE "C" AS key, id, place
        FROM unnest(event_ids) WITH ORDINALITY AS e (id, place)
    ), won AS (
        -- Sorted, so that two batches cannot deadlock.
        INSERT INTO inbox.claims AS c SELECT claim_batch.consumer, key FROM given
        WHERE NOT starts_with(id, 'scoped:') OR (
            SELECT true FROM inbox.claims earlier
            WHERE earlier.consumer = claim_batch.consumer AND earlier.event_id = inbox.unscoped(id)) IS NULL
        ORDER BY key
        ON CONFLICT DO NOTHING RETURNING c.event_id AS key
    )
    SELECT array_agg(nth = 1 AND key IN (SELECT key FROM won) ORDER BY place) INTO answers
    FROM (SELECT key, place, row_number() OVER (PARTITION BY key ORDER BY place) AS nth FROM given) AS numbered;
    RETURN coalesce(answers, '{}');
END $$;
