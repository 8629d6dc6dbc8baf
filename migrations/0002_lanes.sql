-- Which relay works on which events. An aggregate belongs to one of 64 lanes, and a claim on a lane is a claim on
-- all its committed events. Leases keep relays from duplicating work; order does not rest on them.

CREATE TABLE outbox.relays (
    id uuid PRIMARY KEY,
    started_at timestamptz NOT NULL DEFAULT now(),
    seen_at timestamptz NOT NULL,
    -- The lease on all its lanes, so that a renewal writes one row.
    expires_at timestamptz NOT NULL,
    -- Whether it wants a share. One that can reach no destination leaves the work to those that can.
    able boolean NOT NULL,
    -- What it says about itself and its destinations, for operators.
    report jsonb NOT NULL
);

CREATE TABLE outbox.lanes (
    lane integer PRIMARY KEY,
    owner uuid
);
INSERT INTO outbox.lanes (lane) SELECT generate_series(0, 63);
