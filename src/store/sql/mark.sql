-- Finishes events that a relay has delivered: PROCESSED, or DISCARDED when nobody took them. They all come from the
-- fast path, or else they are all `parked` and one destination has acknowledged them. `places` are where they were
-- read, rising, and `ids` their IDs end to end, in the same order. A place, an ID and a sequence number can each come
-- to name another event, so all three must match.
CREATE OR REPLACE FUNCTION outbox.mark(places tid[], ids bytea, seqs int8multirange, parked boolean, acked text[], reason text, keep boolean)
RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
SET row_security = off AS $$
BEGIN
    IF parked THEN
        PERFORM outbox.lock_deliveries();
    END IF;
    -- What this checks stays true: the caller's snapshot keeps vacuum from giving any of these places to another row.
    IF ids = (SELECT string_agg(uuid_send(id), '') FROM outbox.events_pending WHERE ctid = ANY (places) AND seq <@ seqs) THEN
        BEGIN
            IF parked THEN
                PERFORM outbox.close_last_deliveries(places, acked[1]);
            END IF;
            IF outbox.finish(places, parked, acked, reason, NULL, keep) = cardinality(places) THEN
                RETURN;
            END IF;
            RAISE serialization_failure;
        EXCEPTION WHEN serialization_failure OR unique_violation THEN
            NULL;
        END;
    END IF;

    -- Some still wait for another destination, or have been moved, parked or finished meanwhile. The acknowledgements
    -- count all the same.
    PERFORM outbox.lock_deliveries();
    PERFORM outbox.conclude(ARRAY(
        SELECT (e.id, e.seq, coalesce(delivery.line, e.aggregate_key), answer.destination, answer.kind,
                NULL, NULL, NULL, reason, NULL, NULL)::outbox.outcome
        FROM outbox.events_pending e
        CROSS JOIN (SELECT unnest(acked), 'acked' UNION ALL SELECT NULL, 'dropped' WHERE reason IS NOT NULL) answer (destination, kind)
        LEFT JOIN LATERAL (
            SELECT d.line FROM outbox.deliveries d
            WHERE d.event_id = e.id AND d.seq + 0 = e.seq AND d.destination || '' = answer.destination LIMIT 1
        ) delivery ON true
        WHERE e.id = ANY (ARRAY(SELECT encode(substr(ids, start, 16), 'hex')::uuid FROM generate_series(1, length(ids), 16) start))
          AND e.seq <@ seqs), keep);
END
$$;
