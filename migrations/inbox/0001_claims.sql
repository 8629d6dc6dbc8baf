-- Claims: which consumer has had the effect of which event.

CREATE TABLE inbox.claims (
    consumer   text COLLATE "C" NOT NULL,
    event_id   text COLLATE "C" NOT NULL,
    claimed_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (consumer, event_id)
);
CREATE INDEX claims_by_age ON inbox.claims (claimed_at);

-- Rows, not advisory locks: a batch would exhaust the server's lock table, and at REPEATABLE READ a waiter would
-- go on with a snapshot from before the holder's commit. Writing a row makes that a serialization failure.
-- Unlogged, because no lock outlives a crash.
CREATE UNLOGGED TABLE inbox.locks (
    key       uuid PRIMARY KEY,
    locked_at timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 70);
