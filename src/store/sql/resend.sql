-- Sends finished events again under the same ID, as copies at the end of the line that keep their sequence number on
-- the wire. It skips an ID that is already waiting, and the destinations that did take a DISCARDED event. A NULL
-- `at_destination` means every destination.
CREATE OR REPLACE FUNCTION outbox.resend(ids uuid[], seqs bigint[], at_destination text) RETURNS uuid[] LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    left_out constant name[] := '{seq, attempts, deliver_at, too_large, original_seq}';
    resent uuid[];
BEGIN
    EXECUTE format($statement$
        WITH copies AS (
            INSERT INTO outbox.events (%s, deliver_at, only_to, not_to, original_seq)
            -- deliver_at makes its lag count from now.
            SELECT %s, now(), $3, CASE WHEN e.status = 'DISCARDED' AND $3 IS NULL THEN e.delivered_to END,
                   -- A resend keeps created_at, so the first row with that time is the original.
                   (SELECT min(coalesce(o.original_seq, o.seq)) FROM outbox.events_history o WHERE o.id = e.id AND o.created_at = e.created_at)
            FROM (SELECT * FROM unnest($1, $2) wanted (id, seq) ORDER BY seq) wanted,
            -- `+ 0` keeps the planner on the index by ID.
            LATERAL (SELECT * FROM outbox.events_history h WHERE h.id = wanted.id AND h.seq + 0 = wanted.seq LIMIT 1) e
            ON CONFLICT DO NOTHING
            RETURNING id
        )
        SELECT coalesce(array_agg(id), '{}') FROM copies
        $statement$, outbox.copied_columns(''::text, left_out), outbox.copied_columns('e.'::text, left_out))
    INTO resent USING ids, seqs, at_destination;
    RETURN resent;
END
$$;
