-- Closes the deliveries of the events at `places`, or fails if any is for another destination. It is part of outbox.mark,
-- whose lock and planner settings it relies on.
CREATE OR REPLACE FUNCTION outbox.close_last_deliveries(places tid[], at_destination text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    closing tid[];
    lines bigint[];
    are_last boolean;
BEGIN
    SELECT array_agg(d.ctid), array_agg(DISTINCT d.line), bool_and(d.destination = at_destination COLLATE "C")
    INTO closing, lines, are_last
    FROM outbox.deliveries d WHERE d.event_id = ANY (ARRAY(SELECT id FROM outbox.events_pending WHERE ctid = ANY (places)));
    IF are_last IS NOT TRUE THEN
        RAISE serialization_failure;
    END IF;
    DELETE FROM outbox.deliveries WHERE ctid = ANY (closing);
    PERFORM outbox.update_holds(ARRAY(
        SELECT (NULL, NULL, unnest(lines), at_destination, 'changed', NULL, NULL, NULL, NULL, NULL, NULL)::outbox.outcome));
END
$$;
