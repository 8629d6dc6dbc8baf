-- How long each consumer has asked for its claims to be kept. No purge deletes them sooner.
CREATE TABLE inbox.retentions (
    consumer  text COLLATE "C" PRIMARY KEY,
    retention interval NOT NULL
);

-- Attempts that have begun. A handler's transaction deletes its rows, so one that is left, and not locked, tells of a
-- process that ended during the attempt. Unlogged, because a crash of the database is no message's fault.
CREATE UNLOGGED TABLE inbox.attempts (
    consumer   text COLLATE "C" NOT NULL,
    event_id   text COLLATE "C" NOT NULL,
    worker     uuid NOT NULL,
    -- Whether no other handler was running in that process.
    alone      boolean NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (consumer, event_id, worker)
);

-- A grant on all tables of a schema covers only those that exist, so the new ones get what the claims have.
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('GRANT %s ON inbox.retentions, inbox.attempts TO %s', privilege_type,
                      CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM pg_class, aclexplode(relacl) WHERE oid = 'inbox.claims'::regclass AND grantee <> relowner
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
