-- A relay starts each call with this, so that it never works with the functions of another release. It returns no row.
CREATE OR REPLACE FUNCTION outbox.require_functions(digest text) RETURNS SETOF void LANGUAGE plpgsql STABLE AS $$
BEGIN
    -- As in outbox.prepare_event, names have their schema because this runs for every poll.
    IF (outbox.outbox_installed() OPERATOR(pg_catalog.->>) 'digest'::pg_catalog.text) OPERATOR(pg_catalog.<>) digest THEN
        RAISE USING ERRCODE = 'OX001', MESSAGE = 'the outbox''s functions are not those of this release',
            HINT = 'run `outboxd migrate`, or use the release that installed them';
    END IF;
END
$$;
