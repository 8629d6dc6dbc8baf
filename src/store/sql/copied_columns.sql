-- The columns that go with an event into the history or into a resend, less `left_out`, each with `prefix` before it. The
-- list comes from the catalog, so that a column that the application has added is kept too.
CREATE OR REPLACE FUNCTION outbox.copied_columns(prefix text, left_out name[]) RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (
        SELECT string_agg(prefix || quote_ident(attname), ', ' ORDER BY attnum) FROM pg_attribute
        WHERE attrelid = 'outbox.events_pending'::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
          AND attname <> ALL (left_out || '{processed_at, delivered_to, status, last_error, stage, discard_reason, only_to, not_to,
                                            waiting_for, parked_for, reroute_at, edits}'));
END
$$;
