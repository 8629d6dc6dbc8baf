-- A row if the trigger has put this row in the queue. It returns a set so that it is inlined.
CREATE OR REPLACE FUNCTION outbox.is_queued(adoption text, wanted outbox.adopted_row) RETURNS SETOF boolean
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT true FROM outbox.adoption_queue
    -- Comparing the name in the row keeps the planner on the index of IDs.
    WHERE (event).id = (wanted).id
      AND (name, (event).aggregate_id, (event).payload, (event).payload_bytes) IS NOT DISTINCT FROM
          (adoption, (wanted).aggregate_id, (wanted).payload, (wanted).payload_bytes)
    LIMIT 1;
END;
