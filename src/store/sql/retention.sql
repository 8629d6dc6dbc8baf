-- How long finished events are kept.
CREATE OR REPLACE FUNCTION outbox.retention() RETURNS interval LANGUAGE sql STABLE
RETURN coalesce((SELECT retention FROM outbox.settings WHERE only_row), interval '30 days');
