-- Held until the transaction ends. Sorted, so that two batches cannot deadlock.
CREATE OR REPLACE FUNCTION inbox.lock(VARIADIC keys uuid[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO inbox.locks (key) SELECT DISTINCT k FROM unnest(keys) AS k ORDER BY k
    ON CONFLICT (key) DO UPDATE SET locked_at = now();
END $$;
