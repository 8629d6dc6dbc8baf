-- Evenly spaced pages of a table, each as a range of ctids with the number of pages that it stands for. Estimates
-- come from such a sample, because the planner's statistics are missing or stale just when a backlog grows fast.
-- TABLESAMPLE picks pages at random, which errs far more on rows that lie together, as a backlog's do.
CREATE OR REPLACE FUNCTION outbox.sample_pages(relation regclass, wanted integer)
RETURNS TABLE (first_row tid, last_row tid, weight bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    pages bigint := pg_relation_size(relation) / current_setting('block_size')::integer;
    step bigint := pages / wanted + 1;
BEGIN
    RETURN QUERY
    SELECT format('(%s,0)', page)::tid, format('(%s,65535)', page)::tid, step FROM generate_series(step / 2, pages - 1, step) page;
END
$$;
