-- Records an adoption or its repair, and clears the way for its triggers. `record` has the columns of the same names.
CREATE OR REPLACE FUNCTION outbox.begin_adoption(adoption text, adopted regclass, record jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outbox.detach_all(adoption);
    INSERT INTO outbox.adoptions (name, source, stage, first_seq)
    VALUES (adoption, adopted, 'forwarding',
            coalesce(pg_sequence_last_value(pg_get_serial_sequence('outbox.events', 'seq')), 0) + 1)
    ON CONFLICT (name) DO NOTHING;
    UPDATE outbox.adoptions SET
        source = adopted, adopted_as = adopted::text, seen_as = NULL, triggers = '{}',
        mapping = record->'mapping', needs = record->'needs',
        backfill = record->>'backfill', undelivered = record->>'undelivered', complete = (record->'complete')::boolean,
        healthy_at = now(), healthy_xid = pg_snapshot_xmin(pg_current_snapshot())
    WHERE name = adoption;
    PERFORM outbox.set_stage(adoption, CASE
        WHEN backfill IS NOT NULL THEN 'copying'
        WHEN EXISTS (SELECT FROM outbox.adoption_queue WHERE name = adoption) THEN 'draining'
        ELSE 'forwarding' END)
    FROM outbox.adoptions WHERE name = adoption;
END
$$;
