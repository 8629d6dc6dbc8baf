-- Puts delayed events that are due on the fast path. Each gets a new sequence number, drawn through the parent
-- table like an insert's, so that every relay's cursor finds it.
CREATE OR REPLACE FUNCTION outbox.release_delayed(max_rows integer) RETURNS integer LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan SET row_security = off AS $$
DECLARE
    due uuid;
    released integer := 0;
BEGIN
    FOR due IN
        SELECT id FROM outbox.events_pending WHERE stage = 'delayed' AND deliver_at <= now()
        ORDER BY deliver_at, seq LIMIT max_rows FOR UPDATE SKIP LOCKED
    LOOP
        UPDATE outbox.events SET seq = DEFAULT, stage = 'ready' WHERE id = due AND status IN ('PENDING', 'DEAD');
        released := released + 1;
    END LOOP;
    RETURN released;
END
$$;
