-- Failures: messages that left the broker without having had their effect, and those that wait behind them.
--
-- A consumer in any language runs this for each message from the broker, and for each row of inbox.due():
--
--     BEGIN;  if inbox.receive(message) = 'run': handle it;  COMMIT;
--     on an error:  ROLLBACK;  inbox.fail(message, reason);
--     then acknowledge.
--
-- Every change to an aggregate's rows is made under its lock. The table is usually empty, so functions that read it
-- turn sequential scans off: a plan cached then would still be in use when an outage has filled it.

CREATE TABLE inbox.failures (
    consumer       text COLLATE "C" NOT NULL,
    event_id       text COLLATE "C" NOT NULL,
    -- HELD waits for an earlier row, RETRYING for retry_at, DEAD for an operator.
    status         text NOT NULL CHECK (status IN ('HELD', 'RETRYING', 'DEAD')),
    aggregate_type text,
    aggregate_id   text,
    -- json, because jsonb refuses \u0000, and any message must be storable.
    headers        json NOT NULL,
    payload        bytea,
    attempts       integer NOT NULL DEFAULT 0,
    reason         text,
    owner          text,
    stored_at      timestamptz NOT NULL DEFAULT now(),
    retry_at       timestamptz CHECK ((retry_at IS NOT NULL) = (status = 'RETRYING')),
    leased_until   timestamptz,
    -- Rows with one hold_key run in the order of position.
    hold_key       uuid NOT NULL,
    position       bigint GENERATED ALWAYS AS IDENTITY,
    PRIMARY KEY (consumer, event_id)
);
CREATE INDEX failures_in_order ON inbox.failures (hold_key, position);
CREATE INDEX failures_due ON inbox.failures (retry_at, consumer) WHERE status = 'RETRYING';
