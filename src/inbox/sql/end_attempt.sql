-- Forget one worker's attempts at these events, or with NULL those of every worker that is not still at it.
CREATE OR REPLACE FUNCTION inbox.end_attempt(consumer text, event_ids text[], worker uuid) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM inbox.attempts WHERE ctid = ANY (ARRAY(
        SELECT a.ctid FROM inbox.attempts a
        WHERE a.consumer = end_attempt.consumer
          AND a.event_id = ANY (ARRAY(SELECT inbox.event_key(id) FROM unnest(event_ids) AS id))
          AND (end_attempt.worker IS NULL OR a.worker = end_attempt.worker)
        FOR UPDATE SKIP LOCKED));
END $$;
