-- Makes concurrent writers of one aggregate take turns until they commit, so that their events have an order.
--
-- The lock is an uncommitted row: whoever inserts the same key waits for its transaction to end. Advisory locks would
-- do the same, but a few thousand of them fill the lock table that the whole server shares. It runs as the outbox's
-- owner, so that a writer needs no grant on the table.
CREATE OR REPLACE FUNCTION outbox.take_turn(aggregate_type text, aggregate_id text) RETURNS void
LANGUAGE plpgsql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- The conflict is with this transaction's own row, or with one that was committed while triggers were off. This
    -- form locks such a row without changing it, so that it serves as well as a new one.
    INSERT INTO outbox.turns VALUES (outbox.aggregate_key(aggregate_type, aggregate_id))
    ON CONFLICT (aggregate_key) DO UPDATE SET aggregate_key = excluded.aggregate_key WHERE false;
END
$$;

CREATE OR REPLACE FUNCTION outbox.take_turn(aggregate_type text, aggregate_id bigint) RETURNS void LANGUAGE sql
RETURN outbox.take_turn(aggregate_type, aggregate_id::text);

CREATE OR REPLACE FUNCTION outbox.take_turn(aggregate_type text, aggregate_id uuid) RETURNS void LANGUAGE sql
RETURN outbox.take_turn(aggregate_type, aggregate_id::text);

-- Deletes the row just before its transaction commits. The next in line then finds no row, and so has no
-- serialization failure. Going straight to the row by its ctid takes no predicate lock either, as a scan would.
CREATE OR REPLACE FUNCTION outbox.end_turn() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM outbox.turns WHERE ctid = NEW.ctid;
    RETURN NULL;
END
$$;
-- Nobody else may attach it to a table.
REVOKE ALL ON FUNCTION outbox.end_turn() FROM PUBLIC;

-- A constraint trigger has no OR REPLACE.
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'outbox.turns'::regclass AND tgname = 'end_turn') THEN
        CREATE CONSTRAINT TRIGGER end_turn AFTER INSERT ON outbox.turns DEFERRABLE INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION outbox.end_turn();
    END IF;
END
$$;
