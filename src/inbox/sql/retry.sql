-- Give a failed message a fresh set of attempts, starting now. False if there is none, or it is only HELD.
CREATE OR REPLACE FUNCTION inbox.retry(consumer text, event_id text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    UPDATE inbox.failures f SET status = 'RETRYING', retry_at = now(), leased_until = NULL, attempts = 0
    WHERE f.consumer = retry.consumer AND f.event_id = inbox.event_key(retry.event_id) AND f.status <> 'HELD';
    RETURN FOUND;
END $$;
