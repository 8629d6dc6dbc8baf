-- Puts right a sequence that is behind the rows, as after a restore that left it out. The events that have drawn a low
-- number since would overtake their aggregates' older ones, so they draw again. Returns how many did.
--
-- It runs as the owner, so that a relay needs no right to set the sequence back. Anybody may call it, because it does nothing
-- unless the sequence is behind.
CREATE OR REPLACE FUNCTION outbox.advance_sequence() RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET row_security = off SET lock_timeout = '200ms' AS $$
#variable_conflict use_variable
DECLARE
    drawn bigint;
    highest bigint;
    misnumbered uuid;
    renumbered bigint := 0;
BEGIN
    IF NOT (outbox.horizon()->>'is_behind')::boolean THEN
        RETURN 0;
    END IF;
    -- No writer may have a low number in hand.
    LOCK outbox.events IN EXCLUSIVE MODE;
    drawn := coalesce(pg_sequence_last_value('outbox.events_seq_seq'), 0);
    highest := greatest((SELECT max(seq) FROM outbox.events_pending), (
        SELECT max(seq) FROM (
            SELECT seq FROM outbox.events_history ORDER BY coalesce(processed_at, created_at) DESC, seq DESC LIMIT 100000) latest));
    IF (highest > drawn) IS NOT TRUE THEN
        RETURN 0;
    END IF;
    PERFORM setval('outbox.events_seq_seq', highest);

    FOR misnumbered IN
        SELECT id FROM (
            -- A row with a low number can also be a really old one. It is then older than its aggregate's rows with high
            -- numbers, and a relay would have come to it before them.
            SELECT id, seq, is_untouched, age,
                   max(CASE WHEN is_untouched THEN age ELSE 2147483647 END) FILTER (WHERE seq > drawn)
                       OVER (PARTITION BY aggregate_key) AS age_of_high
            FROM (SELECT id, seq, aggregate_key, age(xmin), stage = 'ready' AND waiting_for IS NULL AS is_untouched
                  FROM outbox.events_pending) e
        ) e WHERE seq <= drawn AND is_untouched AND (age >= age_of_high) IS NOT TRUE ORDER BY seq
    LOOP
        UPDATE outbox.events SET seq = DEFAULT WHERE id = misnumbered AND status IN ('PENDING', 'DEAD');
        renumbered := renumbered + 1;
    END LOOP;
    RETURN renumbered;
END
$$;
