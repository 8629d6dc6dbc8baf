-- The aggregates on which open transactions have taken their turn. See outbox.take_turn.

-- Writers that took their turn with an advisory lock finish first.
LOCK TABLE outbox.events IN SHARE MODE;

-- Every row is deleted by the transaction that inserted it, so there are only dead rows to vacuum. Truncating the
-- table would lock writers out.
CREATE TABLE outbox.turns (aggregate_key bigint PRIMARY KEY)
WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = false);
