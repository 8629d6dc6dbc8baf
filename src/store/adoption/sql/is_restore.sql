-- Whether this session is loading a dump. Every script that pg_dump and pg_restore write makes this setting.
CREATE OR REPLACE FUNCTION outbox.is_restore() RETURNS boolean LANGUAGE sql STABLE
RETURN current_setting('check_function_bodies') = 'off';
