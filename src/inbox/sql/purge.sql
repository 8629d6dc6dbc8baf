-- Delete one batch of old claims, settled effects and idle locks, and return how many rows went. Call it until it
-- returns 0. An event that arrives again after its claim is gone has its effect again.
-- Stored messages and uncertain effects are never purged, nor anything within its consumer's stated retention.
CREATE OR REPLACE FUNCTION inbox.purge(
    older_than interval DEFAULT '90 days', batch_size integer DEFAULT 10000, consumer text DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    -- For one consumer the index can skip what its retention keeps.
    cutoff timestamptz := now() - greatest(
        older_than, (SELECT r.retention FROM inbox.retentions r WHERE r.consumer = purge.consumer));
    total  bigint;
BEGIN
    IF (older_than >= interval '0' AND batch_size > 0) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'older_than must not be negative, and batch_size must be positive';
    END IF;
    WITH claims AS (
        DELETE FROM inbox.claims WHERE ctid = ANY (ARRAY(
            SELECT c.ctid FROM inbox.claims c
            WHERE c.claimed_at < cutoff AND (purge.consumer IS NULL OR c.consumer = purge.consumer)
              AND NOT EXISTS (
                  SELECT FROM inbox.retentions r WHERE r.consumer = c.consumer AND c.claimed_at >= now() - r.retention)
            ORDER BY c.claimed_at LIMIT batch_size FOR UPDATE SKIP LOCKED))
        RETURNING 1
    ), effects AS (
        DELETE FROM inbox.effects WHERE ctid = ANY (ARRAY(
            SELECT e.ctid FROM inbox.effects e
            WHERE e.updated_at < cutoff AND (purge.consumer IS NULL OR e.consumer = purge.consumer)
              AND NOT EXISTS (
                  SELECT FROM inbox.retentions r WHERE r.consumer = e.consumer AND e.updated_at >= now() - r.retention)
              AND e.status IN ('DONE', 'NOT_DONE')
              -- A stored message will run again, and must find what it has already done.
              AND NOT EXISTS (SELECT FROM inbox.failures f WHERE f.event_id = e.event_id)
            ORDER BY e.updated_at LIMIT batch_size FOR UPDATE SKIP LOCKED))
        RETURNING 1
    ), locks AS (
        DELETE FROM inbox.locks WHERE ctid = ANY (ARRAY(
            SELECT l.ctid FROM inbox.locks l WHERE l.locked_at < now() - interval '1 hour'
            LIMIT batch_size FOR UPDATE SKIP LOCKED))
        RETURNING 1
    ), attempts AS (
        DELETE FROM inbox.attempts WHERE ctid = ANY (ARRAY(
            SELECT a.ctid FROM inbox.attempts a WHERE a.started_at < now() - interval '1 day'
            LIMIT batch_size FOR UPDATE SKIP LOCKED))
        RETURNING 1
    )
    SELECT count(*) INTO total
    FROM (TABLE claims UNION ALL TABLE effects UNION ALL TABLE locks UNION ALL TABLE attempts) AS deleted;
    RETURN total;
END $$;
