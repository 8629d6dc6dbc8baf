-- Stands for an aggregate in every index, so that no identifier is too long to insert. Its top 6 bits are the
-- lane. Its top 32 depend on the ID alone, so an aggregate can be looked up without its type.
CREATE OR REPLACE FUNCTION outbox.aggregate_key(aggregate_type text, aggregate_id text) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN hashtextextended(aggregate_id COLLATE "C", 0) # (hashtext(aggregate_type COLLATE "C") & 4294967295);
