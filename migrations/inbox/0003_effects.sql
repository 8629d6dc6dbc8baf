-- External effects: calls that no transaction can roll back, such as a payment or an email.
-- Call these functions outside the handler's transaction: the intent must be committed before the call is made.

CREATE TABLE inbox.effects (
    idempotency_key uuid PRIMARY KEY,
    consumer        text NOT NULL,
    event_id        text NOT NULL,
    name            text NOT NULL,
    -- STARTED past its deadline means that the caller died, and counts as UNCERTAIN.
    status          text NOT NULL CHECK (status IN ('STARTED', 'UNCERTAIN', 'DONE', 'NOT_DONE')),
    attempt         integer NOT NULL,
    deadline        timestamptz NOT NULL,
    result          text,
    reason          text,
    updated_at      timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX effects_by_age ON inbox.effects (updated_at);
CREATE INDEX effects_open ON inbox.effects (deadline) WHERE status IN ('STARTED', 'UNCERTAIN');

CREATE VIEW inbox.uncertain_effects AS
SELECT idempotency_key, consumer, event_id, name, attempt, updated_at,
       coalesce(reason, 'the caller stopped before it recorded an outcome') AS reason
FROM inbox.effects WHERE status = 'UNCERTAIN' OR (status = 'STARTED' AND deadline <= now());
