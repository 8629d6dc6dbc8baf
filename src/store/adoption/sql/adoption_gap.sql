-- Why inserts may have gone past an adoption's triggers, or NULL. It reads only the catalog, so it needs no grant.
CREATE OR REPLACE FUNCTION outbox.adoption_gap(adopted outbox.adoptions, OUT cause text, OUT repair text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    successor regclass := (
        SELECT c.oid FROM unnest(ARRAY[adopted.seen_as, adopted.adopted_as]) former, parse_ident(former) parts
        JOIN pg_namespace n ON nspname = parts[1] JOIN pg_class c ON relnamespace = n.oid AND relname = parts[2]
        WHERE relkind IN ('r', 'p') AND NOT relispartition AND c.oid NOT IN (SELECT source FROM outbox.adoptions) LIMIT 1);
    present pg_class := (SELECT c FROM pg_class c WHERE oid = adopted.source);
BEGIN
    repair := coalesce(successor, present.oid::regclass)::text;
    cause := CASE
        WHEN successor IS NOT NULL THEN 'another table has taken its name, and has no trigger'
        WHEN present.oid IS NULL THEN 'its table is gone'
        WHEN present.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = present.oid)
            THEN 'it has child tables, whose rows its trigger misses'
        WHEN NOT adopted.triggers <@ ARRAY(SELECT tgname::text FROM pg_trigger WHERE tgrelid = present.oid)
            THEN 'its trigger has been dropped'
        -- Partitions have copies of the triggers, which share their functions.
        WHEN EXISTS (SELECT FROM pg_trigger own
                     JOIN pg_depend ON (refclassid, refobjid) = ('pg_proc'::regclass, own.tgfoid) AND classid = 'pg_trigger'::regclass
                     JOIN pg_trigger copy ON copy.oid = objid
                     WHERE own.tgrelid = present.oid AND own.tgname = ANY (adopted.triggers) AND copy.tgenabled <> 'A')
            THEN 'its trigger is disabled, or has been'
    END;
END
$$;
