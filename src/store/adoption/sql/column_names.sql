-- The names of a table's columns, each at its number, with NULL for one that was dropped. A partition has its parent's.
CREATE OR REPLACE FUNCTION outbox.column_names(source regclass) RETURNS text[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT CASE WHEN NOT attisdropped THEN attname::text END FROM pg_attribute
             WHERE attrelid = coalesce(pg_partition_root(source), source) AND attnum > 0 ORDER BY attnum);
