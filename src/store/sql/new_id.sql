-- A version 7 UUID. The 12 bits after the version hold the fraction of the millisecond, so that IDs rise and
-- their index is filled at one end.
CREATE OR REPLACE FUNCTION outbox.new_id() RETURNS uuid LANGUAGE sql
-- One expression, which is inlined into the insert: the time in hex with the version put in, then a random UUID's tail.
RETURN (overlay(lpad(to_hex((date_part('epoch', clock_timestamp()) * 4096000)::bigint), 15, '0') PLACING '7' FROM 13 FOR 0)
        || substr(gen_random_uuid()::text, 19))::uuid;

ALTER TABLE outbox.events ALTER id SET DEFAULT outbox.new_id();
