-- The events table: all that an application touches.

-- In any other encoding, one row or one reason that cannot be converted would fail a relay's whole batch for ever.
DO $$
BEGIN
    IF current_setting('server_encoding') <> 'UTF8' THEN
        RAISE 'the outbox needs a database created with ENCODING UTF8, and this one is %', current_setting('server_encoding');
    END IF;
END
$$;

CREATE TABLE outbox.events (
    -- Its default is set with the function outbox.new_id.
    id uuid NOT NULL,
    -- An identity needs no grant on its sequence. The relay's cursor relies on CACHE 1.
    seq bigint GENERATED ALWAYS AS IDENTITY (CACHE 1),
    -- Set by outbox.prepare_event, as are `size`, `stage` and `too_large`.
    aggregate_key bigint NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL DEFAULT now(),
    processed_at timestamptz,
    deliver_at timestamptz,
    schema_version integer NOT NULL DEFAULT 1,
    attempts integer NOT NULL DEFAULT 0,
    -- The bytes that a relay loads for this event, known without decompressing anything.
    size integer NOT NULL DEFAULT 0,
    status text NOT NULL DEFAULT 'PENDING',
    -- Where a relay finds it. A later migration explains the values.
    stage text NOT NULL DEFAULT 'ready',
    event_type text NOT NULL,
    aggregate_type text NOT NULL,
    aggregate_id text NOT NULL,
    content_type text,
    headers jsonb,
    -- json, because jsonb would rewrite the text.
    payload json,
    payload_bytes bytea,
    last_error text,
    -- The destinations that have acknowledged it.
    delivered_to text[],
    -- Which limit it is past, if any.
    too_large text,
    -- Set when an operator gives up on one of its destinations. It then ends DISCARDED.
    discard_reason text,
    -- On a resend: the only destination that it is for, and those that it is not for.
    only_to text,
    not_to text[]
) PARTITION BY LIST (status);

-- Undelivered events. It stays small, so it is vacuumed often, on a budget of its own that other tables' vacuums
-- do not share. Truncating it would lock writers out.
CREATE TABLE outbox.events_pending PARTITION OF outbox.events (PRIMARY KEY (id))
FOR VALUES IN ('PENDING', 'DEAD')
WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_cost_delay = 2,
      vacuum_truncate = false);

-- Relays read this in sequence order. A relay skips other relays' lanes without leaving the index.
CREATE INDEX events_ready ON outbox.events_pending (seq, aggregate_key) WHERE stage = 'ready' AND status = 'PENDING';
-- Every other undelivered event, for operators.
CREATE INDEX events_aside ON outbox.events_pending (status, seq, aggregate_key)
WHERE stage <> 'ready' OR status <> 'PENDING';
CREATE INDEX events_delayed ON outbox.events_pending (deliver_at, seq) WHERE stage = 'delayed';

-- Finished events. No claim reads it. An ID may be here more than once, so a reused one never wedges a mark.
CREATE TABLE outbox.events_history PARTITION OF outbox.events (PRIMARY KEY (id, seq))
FOR VALUES IN ('PROCESSED', 'DISCARDED')
WITH (autovacuum_vacuum_scale_factor = 0.05);

-- One index, always filled at its end, serves retention, listing and look-up by aggregate. A row that was
-- finished by hand has no processed_at.
CREATE INDEX events_finished ON outbox.events_history ((coalesce(processed_at, created_at)), seq, aggregate_key);
CREATE INDEX events_discarded ON outbox.events_history ((coalesce(processed_at, created_at)), seq)
WHERE status = 'DISCARDED';

-- At these rates autovacuum analyses both partitions every minute, and no plan of the relay's rests on the result. A
-- tenth of the usual sample serves other queries.
DO $$
DECLARE
    column_name name;
BEGIN
    FOR column_name IN SELECT attname FROM pg_attribute WHERE attrelid = 'outbox.events'::regclass AND attnum > 0 LOOP
        EXECUTE format('ALTER TABLE outbox.events ALTER %I SET STATISTICS 10', column_name);
    END LOOP;
END
$$;
ALTER INDEX outbox.events_finished ALTER 1 SET STATISTICS 10;
ALTER INDEX outbox.events_discarded ALTER 1 SET STATISTICS 10;

-- lz4 is several times faster than the default, where the server was built with it.
DO $$
BEGIN
    ALTER TABLE outbox.events_pending ALTER payload SET COMPRESSION lz4, ALTER payload_bytes SET COMPRESSION lz4;
    ALTER TABLE outbox.events_history ALTER payload SET COMPRESSION lz4, ALTER payload_bytes SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    NULL;
END
$$;
