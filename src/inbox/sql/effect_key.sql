-- An effect's idempotency key. Derived, so that it survives a purge or a restore, and shaped as version 4, which some
-- APIs insist on.
CREATE OR REPLACE FUNCTION inbox.effect_key(consumer text, event_key text, name text) RETURNS uuid
LANGUAGE sql STABLE
RETURN overlay(overlay(inbox.digest(consumer, event_key, name)::text PLACING '4' FROM 15) PLACING '8' FROM 20)::uuid;
