DO $MIGRATE$
DECLARE
    wanted jsonb := $record;
    installed jsonb;
    applied integer := 0;
    -- Another migration tool may run this inside its own transaction, so every setting is put back at the end.
    caller_search_path text := pg_catalog.current_setting('search_path');
    caller_lock_timeout text := pg_catalog.current_setting('lock_timeout');
    caller_role text := pg_catalog.current_setting('role');
BEGIN
SET LOCAL search_path = pg_catalog, pg_temp;
PERFORM pg_advisory_xact_lock(hashtextextended('outboxd migrate $schema', 0));
installed := ($read_record);

IF installed->'migration' > wanted->'migration' OR installed->'release' > wanted->'release' THEN
    RAISE 'a later release has installed the $name in the schema $schema, and migrations only go forward';
END IF;

IF installed->'digest' IS DISTINCT FROM wanted->'digest' THEN
-- A migration that is queued behind a long transaction blocks every writer, so it gives up soon.
SET LOCAL lock_timeout = '200ms';

IF installed IS NOT NULL THEN
    applied := installed->'migration';
ELSIF to_regprocedure('"$schema".$first_function') IS NOT NULL THEN
    applied := $first_migration;
    -- Release 0.1.0 listed its migrations in a table. Another tool's table of that name stays.
    IF ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = to_regclass('"$schema".migrations') AND attnum > 0
             ORDER BY attnum) = '{version,name,applied_at}' THEN
        IF NOT EXISTS (SELECT FROM "$schema".migrations WHERE name::text !~ '^(inbox/)?000[1-8]_[a-z]+[.]sql') THEN
            DROP TABLE "$schema".migrations;
        END IF;
    END IF;
ELSIF to_regnamespace('"$schema"') IS NULL THEN
    CREATE SCHEMA "$schema";
END IF;

-- Whoever upgrades, the new objects belong to the owner of the old ones.
PERFORM set_config('role', pg_get_userbyid(relowner), true)
FROM pg_class WHERE applied > 0 AND oid = to_regclass('"$schema".$main_table');

$steps
EXECUTE $FUNCTIONS$
$functions
$afterwards
$FUNCTIONS$;

EXECUTE format('CREATE OR REPLACE FUNCTION "$schema".%I() RETURNS jsonb LANGUAGE sql STABLE AS %L',
               '$name' || '_installed', format('SELECT %L::pg_catalog.jsonb', wanted));
END IF;

PERFORM set_config('role', caller_role, true), set_config('lock_timeout', caller_lock_timeout, true),
        set_config('search_path', caller_search_path, true);
END
$MIGRATE$;
