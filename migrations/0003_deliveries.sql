-- Parked deliveries: those that cannot go now, and those that wait behind them.

CREATE TABLE outbox.deliveries (
    -- The queue that it waits in: the aggregate key, or a number of its own when the event is unordered.
    line bigint NOT NULL,
    seq bigint NOT NULL,
    -- 'infinity' when it is DEAD.
    next_try_at timestamptz NOT NULL DEFAULT now(),
    -- No foreign key: its trigger would run for every mark. outbox.repair removes orphans.
    event_id uuid NOT NULL,
    attempts integer NOT NULL DEFAULT 0,
    -- Empty when no route matches the event.
    destination text COLLATE "C" NOT NULL,
    topic text COLLATE "C" NOT NULL,
    owner text,
    -- NULL when it only waits behind an earlier event.
    reason text,
    -- With the ID, because after a TRUNCATE an orphan can have the number of a new event.
    PRIMARY KEY (line, destination, seq, event_id)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0);
CREATE INDEX deliveries_by_event ON outbox.deliveries (event_id);

-- The first delivery of each line. Relays look only here for work, so the events behind it cost nothing.
CREATE TABLE outbox.holds (
    line bigint NOT NULL,
    seq bigint NOT NULL,
    next_try_at timestamptz NOT NULL,
    event_id uuid NOT NULL,
    destination text COLLATE "C" NOT NULL,
    topic text COLLATE "C" NOT NULL,
    PRIMARY KEY (line, destination)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0);
CREATE INDEX holds_due ON outbox.holds (destination, topic, next_try_at, line) WHERE next_try_at < 'infinity';
CREATE INDEX holds_dead ON outbox.holds (line) WHERE next_try_at = 'infinity';

-- What became of one event at one destination.
CREATE TYPE outbox.outcome AS (
    id uuid,
    seq bigint,
    line bigint,
    destination text COLLATE "C",
    -- These close the delivery: 'acked'; 'dropped' (let go on purpose); 'discarded' (by an operator); 'void' (the
    -- event is gone, or has found a route). These keep it: 'rejected'; 'waiting'; 'changed' (already edited).
    kind text,
    -- Whether the event had no deliveries when the relay read it, apart from one for want of a route.
    opens boolean,
    topic text,
    owner text,
    reason text,
    attempts integer,
    -- Until the next try. NULL on a rejection makes the delivery DEAD.
    delay_ms bigint
);
