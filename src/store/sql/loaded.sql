-- An event as a relay loads it. One that is too large comes without its bulk. It is inlined into its callers.
CREATE OR REPLACE FUNCTION outbox.loaded(e outbox.events_pending) RETURNS TABLE (
    seq bigint, id uuid, aggregate_key bigint, size integer, event_type text, aggregate_type text, aggregate_id text,
    schema_version integer, content_type text, created_at timestamptz, deliver_at timestamptz, headers jsonb, payload json,
    payload_bytes bytea, too_large text, only_to text, not_to text, original_seq bigint, edits integer, waiting_for jsonb
) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT e.seq, e.id, e.aggregate_key, e.size,
           CASE WHEN e.too_large IS NULL THEN e.event_type ELSE left(e.event_type, 255) END,
           CASE WHEN e.too_large IS NULL THEN e.aggregate_type ELSE left(e.aggregate_type, 255) END,
           CASE WHEN e.too_large IS NULL THEN e.aggregate_id ELSE '' END,
           e.schema_version, CASE WHEN e.too_large IS NULL THEN e.content_type END, e.created_at, e.deliver_at,
           CASE WHEN e.too_large IS NULL THEN e.headers END, CASE WHEN e.too_large IS NULL THEN e.payload END,
           CASE WHEN e.too_large IS NULL THEN e.payload_bytes END,
           -- A reason must not say by how much, or each event would be a group of its own.
           regexp_replace(e.too_large, '[0-9]+ bytes and', 'too large, as'), e.only_to, array_to_string(e.not_to, ','), e.original_seq, e.edits, e.waiting_for;
END;
