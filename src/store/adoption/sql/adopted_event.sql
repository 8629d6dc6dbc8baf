-- The event that a row becomes under the given ID. `as_json` is its payload, if that is JSON. No value makes it fail.
CREATE OR REPLACE FUNCTION outbox.adopted_event(event outbox.adopted_row, event_id uuid, as_json json)
RETURNS TABLE (event_type text, aggregate_type text, aggregate_id text, payload json, payload_bytes bytea,
               content_type text, headers jsonb, deliver_at timestamptz, schema_version integer, created_at timestamptz)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT coalesce((event).event_type, 'unknown'),
           coalesce((event).aggregate_type, 'unknown'),
           coalesce((event).aggregate_id, ''),
           as_json,
           CASE WHEN is_text THEN convert_to((event).payload, 'UTF8') ELSE (event).payload_bytes END,
           coalesce((event).content_type, CASE WHEN is_text THEN 'text/plain; charset=utf-8' END),
           CASE WHEN (event).headers IS NOT NULL OR (event).more_headers IS NOT NULL OR other_id THEN
               nullif(coalesce(outbox.adopted_headers((event).headers), '{}') || coalesce((event).more_headers, '{}')
                      || CASE WHEN other_id THEN jsonb_build_object('original-id', (event).id) ELSE '{}' END, '{}')
           END,
           -- A column that defaults to the application's own "now" asks for no delay, and a delay would cost the order.
           CASE WHEN (event).deliver_at > created + interval '100 ms' THEN (event).deliver_at END,
           CASE WHEN (event).schema_version ~ '^-?[0-9]{1,9}$' THEN (event).schema_version::integer ELSE 1 END,
           created
    FROM (SELECT as_json IS NULL AND (event).payload IS NOT NULL,
                 (event).id NOT IN (event_id::text, ''),
                 CASE WHEN (event).created_at BETWEEN '0001-01-02Z' AND '9999-12-30Z' THEN (event).created_at ELSE now() END
         ) facts (is_text, other_id, created);
END;
