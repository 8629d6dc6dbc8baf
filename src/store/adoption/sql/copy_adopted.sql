-- Makes events of the kept rows and of the old ones, and marks or deletes the old ones. Meanwhile new rows are queued.
-- Returns how many rows could not be marked or deleted.
CREATE OR REPLACE FUNCTION outbox.copy_adopted(adoption text) RETURNS bigint LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    -- These functions belong to the table's owner, who could alter one so that it ran as its caller.
    versions text := $query$
        SELECT ARRAY(SELECT p.xmin::text FROM unnest('{rows,texts,reread,tidy}'::text[]) job
                     JOIN pg_proc p ON p.oid = to_regproc(outbox.adoption_function($1, job)) AND prosecdef ORDER BY job)$query$;
    before text[];
    after text[];
    untidy bigint;
BEGIN
    EXECUTE versions INTO before USING adoption;
    IF cardinality(before) <> 4 THEN
        RAISE 'the functions of its backfill have been changed';
    END IF;

    PERFORM outbox.forward_kept(adoption);
    BEGIN
        -- Subqueries and OFFSET 0 leave the planner no join that could change the order, and work each value out once.
        EXECUTE format($copy$
            INSERT INTO outbox.events (id, event_type, aggregate_type, aggregate_id, payload, payload_bytes, content_type,
                                       headers, deliver_at, schema_version, created_at)
            SELECT coalesce(old.id, outbox.new_id()), e.*
            FROM (SELECT r, outbox.adopted_id($1, r) AS id, outbox.json_or_null(r.payload) AS as_json FROM %s() r OFFSET 0) old,
                 outbox.adopted_event(old.r, old.id, old.as_json) e
            WHERE (NOT EXISTS (SELECT FROM outbox.adoption_queue) OR (SELECT * FROM outbox.is_queued($1, old.r)) IS NULL)
              AND (NOT EXISTS (SELECT FROM outbox.events) OR (
                  SELECT * FROM outbox.has_event(old.id, e.event_type, e.aggregate_type, e.aggregate_id, e.payload, e.payload_bytes)
              ) IS NULL)$copy$, outbox.adoption_function(adoption, 'rows'))
        USING adoption;
    EXCEPTION WHEN data_exception OR integrity_constraint_violation OR plpgsql_error OR insufficient_privilege OR undefined_object THEN
        -- Some row cannot be read, or has the ID of another. So each goes by itself.
        EXECUTE format($keep$
            INSERT INTO outbox.adoption_failures (name, failure, columns, texts, screened)
            SELECT $1, $2, (SELECT outbox.column_names(source) FROM outbox.adoptions WHERE name = $1), found, true
            FROM %s() found
            WHERE NOT found = ANY (SELECT texts FROM outbox.adoption_failures WHERE name = $1)$keep$,
            outbox.adoption_function(adoption, 'texts'))
        USING adoption, SQLSTATE;
        PERFORM outbox.forward_kept(adoption);
    END;
    EXECUTE format('SELECT %s()::text::bigint', outbox.adoption_function(adoption, 'tidy')) INTO untidy;

    EXECUTE versions INTO after USING adoption;
    IF after <> before THEN
        RAISE 'the functions of its backfill have been changed';
    END IF;
    BEGIN
        PERFORM outbox.detach(adoption, 'rows', 'texts', 'reread', 'tidy');
    EXCEPTION WHEN insufficient_privilege THEN
        -- The outbox's owner does not own its schema. The next `outboxd adopt` drops them.
        NULL;
    END;
    UPDATE outbox.adoptions SET stage = 'draining', backfill = NULL WHERE name = adoption;
    RETURN untidy;
EXCEPTION WHEN data_exception THEN
    -- Its own message could quote a payload.
    RAISE 'the condition or the order of the backfill fails on some row, with SQLSTATE %', SQLSTATE;
END
$$;
