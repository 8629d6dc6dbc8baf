-- The key of the advisory lock that is held while an adoption is changed, or its backfill takes a step.
CREATE OR REPLACE FUNCTION outbox.adoption_lock(adoption text) RETURNS bigint LANGUAGE sql STABLE
RETURN hashtextextended(outbox.adoption_function(adoption, 'lock') COLLATE "C", 0);
