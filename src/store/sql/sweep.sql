-- Looks at the next DEAD holds after the line `after` for events that were deleted or set to PENDING by hand.
-- Returns the line to go on from, or NULL at the end. Also forgets relays that are long gone.
CREATE OR REPLACE FUNCTION outbox.sweep(after bigint, max_rows integer) RETURNS bigint LANGUAGE plpgsql
SET enable_seqscan = off SET enable_sort = off SET jit = off SET plan_cache_mode = force_generic_plan
SET row_security = off AS $$
DECLARE
    edited bigint[];
    last_line bigint;
BEGIN
    DELETE FROM outbox.relays WHERE expires_at < now() - interval '1 minute';

    SELECT CASE WHEN count(*) = max_rows THEN max(h.line) END,
           array_agg(h.line) FILTER (WHERE (
               SELECT e.status FROM outbox.events_pending e WHERE e.id = h.event_id AND e.seq = h.seq) IS DISTINCT FROM 'DEAD')
    INTO last_line, edited
    FROM (SELECT * FROM outbox.holds WHERE next_try_at = 'infinity' AND line >= after ORDER BY line LIMIT max_rows) h;
    IF edited IS NOT NULL THEN
        PERFORM outbox.repair(edited);
    END IF;
    RETURN last_line;
END
$$;
