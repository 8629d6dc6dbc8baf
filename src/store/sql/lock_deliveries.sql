-- Whoever changes deliveries takes this first and decides in later statements, so that each sees all that the
-- last one did. It is only ever held inside one call, and its holder waits for no event's row.
CREATE OR REPLACE FUNCTION outbox.lock_deliveries() RETURNS void LANGUAGE sql
RETURN pg_advisory_xact_lock('outbox.deliveries'::regclass::integer, 0);
