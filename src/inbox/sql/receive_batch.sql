-- inbox.receive for many messages, without sending their bodies. One answer each: 'run', 'repeat', or NULL where
-- the aggregate has stored messages. Call inbox.receive for each NULL, in order, in the same transaction.
CREATE OR REPLACE FUNCTION inbox.receive_batch(consumer text, event_ids text[], aggregate_types text[], aggregate_ids text[])
RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    turns    uuid[];
    troubled uuid[];
    places   bigint[];
    clear    text[];
    won      boolean[];
    answers  text[] := array_fill(NULL::text, ARRAY[cardinality(event_ids)]);
BEGIN
    turns := ARRAY(
        SELECT inbox.lock_key(consumer, id, type, aggregate)
        FROM unnest(event_ids, aggregate_types, aggregate_ids) AS e (id, type, aggregate));
    PERFORM inbox.lock(VARIADIC turns);

    troubled := ARRAY(
        SELECT turn FROM unnest(event_ids, turns) AS e (id, turn)
        WHERE (SELECT true FROM inbox.failures f WHERE f.hold_key = turn LIMIT 1)
           OR (SELECT true FROM inbox.failures f
               WHERE f.consumer = receive_batch.consumer AND f.event_id = inbox.event_key(id)));
    SELECT array_agg(place ORDER BY place), array_agg(id ORDER BY place) INTO places, clear
    FROM unnest(event_ids, turns) WITH ORDINALITY AS e (id, turn, place) WHERE turn <> ALL (troubled);

    won := inbox.claim_batch(consumer, clear);
    FOR i IN 1 .. cardinality(won) LOOP
        answers[places[i]] := CASE WHEN won[i] THEN 'run' ELSE 'repeat' END;
    END LOOP;
    RETURN answers;
END $$;
