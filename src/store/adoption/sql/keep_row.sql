-- Stores a row that the mapping could not read. `concat` runs none of the casts that the table's owner can define.
CREATE OR REPLACE FUNCTION outbox.keep_row(adoption text, source regclass, unread record, failure text, screened boolean)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    names text[] := outbox.column_names(source);
    texts text[];
BEGIN
    EXECUTE (
        SELECT format('SELECT ARRAY[%s]::text[]', string_agg(
            CASE WHEN name IS NULL THEN 'NULL' ELSE format('CASE WHEN num_nulls(($1).%1$I) = 0 THEN concat(($1).%1$I) END', name) END,
            ', ' ORDER BY number))
        FROM unnest(names) WITH ORDINALITY AS given (name, number))
    INTO texts USING unread;
    INSERT INTO outbox.adoption_failures (name, failure, columns, texts, screened)
    VALUES (adoption, failure, names, texts, screened);
END
$$;
