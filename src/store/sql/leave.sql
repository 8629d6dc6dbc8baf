-- A clean stop: the relay's lanes are free at once, because nobody holds their lease.
CREATE OR REPLACE FUNCTION outbox.leave(relay uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM outbox.relays WHERE id = relay;
    UPDATE outbox.lanes SET owner = NULL WHERE owner = relay;
END
$$;
