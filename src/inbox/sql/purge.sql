-- Delete one batch of old claims, settled effects and idle locks, and return how many rows went. Call it until it
-- returns 0. An event that arrives again after its claim is gone has its effect again.
-- Stored messages and uncertain effects are never purged.
CREATE OR REPLACE FUNCTION inbox.purge(
    older_than interval DEFAULT '90 days', batch_size integer DEFAULT 10000, consumer text DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    total bigint;
BEGIN
    IF (older_than >= interval '0' AND batch_size > 0) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'older_than must not be negative, and batch_size must be positive';
    END IF;
    WITH claims AS (
        DELETE FROM inbox.claims WHERE ctid = ANY (ARRAY(
            SELECT c.ctid FROM inbox.claims c
            WHERE c.claimed_at < now() - older_than AND (purge.consumer IS NULL OR c.consumer = purge.consumer)
            ORDER BY c.claimed_at LIMIT batch_size FOR UPDATE SKIP LOCKED))
        RETURNING 1
    ), effects AS (
        DELETE FROM inbox.effects WHERE ctid = ANY (ARRAY(
            SELECT e.ctid FROM inbox.effects e
            WHERE e.updated_at < now() - older_than AND (purge.consumer IS NULL OR e.consumer = purge.consumer)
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
    )
    SELECT (SELECT count(*) FROM claims) + (SELECT count(*) FROM effects) + (SELECT count(*) FROM locks) INTO total;
    RETURN total;
END $$;
