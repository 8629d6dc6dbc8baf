-- Records an adoption, or the repeat of one. `backfill` is the condition on the old rows, or NULL for none.
CREATE OR REPLACE FUNCTION outbox.begin_adoption(adoption text, adopted regclass, backfill text) RETURNS void
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    holder regclass := (SELECT source FROM outbox.adoptions JOIN pg_class ON oid = source WHERE name = adoption);
BEGIN
    IF holder <> adopted THEN
        RAISE '% was adopted under the name %; undo that first', holder, adoption;
    END IF;
    INSERT INTO outbox.adoptions AS a
    VALUES (adoption, adopted, CASE WHEN backfill IS NULL THEN 'forwarding' ELSE 'copying' END, backfill)
    ON CONFLICT (name) DO UPDATE SET
        source = adopted,
        stage = CASE
            WHEN a.stage = 'draining' OR a.stage = 'copying' AND backfill IS NULL THEN 'draining' ELSE excluded.stage END,
        undelivered = CASE
            WHEN a.stage = 'draining' THEN a.undelivered
            -- Rows that were written while the trigger was gone or disabled have not become events.
            WHEN a.stage = 'forwarding' AND backfill IS NULL AND EXISTS (
                SELECT FROM pg_trigger WHERE tgrelid = adopted AND tgname = 'outboxd_forward' AND tgenabled <> 'D')
                THEN a.undelivered
            ELSE backfill END;
END
$$;
