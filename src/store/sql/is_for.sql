-- Whether any of these destinations may have yet to come to a ready event. It is inlined into its callers.
CREATE OR REPLACE FUNCTION outbox.is_for(status text, waiting_for jsonb, destinations text[]) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN waiting_for IS NULL THEN status = 'PENDING' ELSE waiting_for ?| destinations END;
