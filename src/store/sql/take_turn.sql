-- Makes concurrent writers of one aggregate take turns until they commit, so that their events have an order.
CREATE OR REPLACE FUNCTION outbox.take_turn(aggregate_type text, aggregate_id text) RETURNS void LANGUAGE sql
RETURN pg_advisory_xact_lock(outbox.aggregate_key(aggregate_type, aggregate_id));
