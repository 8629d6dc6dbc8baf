-- Stored format 1: pg_dump of a database that release 0.1.0 wrote. Never edit it.

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA inbox;

ALTER SCHEMA inbox OWNER TO format1_owner;

CREATE SCHEMA outbox;

ALTER SCHEMA outbox OWNER TO format1_owner;

CREATE TYPE outbox.adopted_row AS (
	id text,
	event_type text,
	aggregate_type text,
	aggregate_id text,
	payload text,
	payload_bytes bytea,
	content_type text,
	schema_version text,
	headers text,
	more_headers jsonb,
	created_at timestamp with time zone,
	deliver_at timestamp with time zone
);

ALTER TYPE outbox.adopted_row OWNER TO format1_owner;

CREATE TYPE outbox.outcome AS (
	id uuid,
	seq bigint,
	line bigint,
	destination text COLLATE pg_catalog."C",
	kind text,
	opens boolean,
	topic text,
	owner text,
	reason text,
	attempts integer,
	delay_ms bigint
);

ALTER TYPE outbox.outcome OWNER TO format1_owner;

CREATE FUNCTION inbox.begin_effect(consumer text, event_id text, name text, timeout interval DEFAULT '00:00:30'::interval, OUT action text, OUT idempotency_key uuid, OUT attempt integer, OUT result text) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    key    text := inbox.event_key(event_id);
    effect inbox.effects;
BEGIN
    PERFORM inbox.check_consumer(consumer);
    -- Derived, so that it survives a purge or a restore. Shaped as version 4, which some APIs insist on.
    idempotency_key := overlay(overlay(inbox.digest(consumer, key, name)::text PLACING '4' FROM 15) PLACING '8' FROM 20);
    INSERT INTO inbox.effects VALUES (idempotency_key, consumer, key, name, 'NOT_DONE', 0, now()) ON CONFLICT DO NOTHING;
    SELECT * INTO STRICT effect FROM inbox.effects e WHERE e.idempotency_key = begin_effect.idempotency_key FOR UPDATE;

    action := CASE
        WHEN effect.status = 'DONE' THEN 'done'
        WHEN effect.status = 'NOT_DONE' THEN 'call'
        WHEN effect.status = 'STARTED' AND effect.deadline > clock_timestamp() THEN 'busy'
        ELSE 'reconcile'
    END;
    result := effect.result;
    attempt := effect.attempt;
    IF action IN ('call', 'reconcile') THEN
        attempt := attempt + 1;
        UPDATE inbox.effects e
        SET status = 'STARTED', attempt = begin_effect.attempt, deadline = clock_timestamp() + timeout,
            reason = NULL, updated_at = now()
        WHERE e.idempotency_key = begin_effect.idempotency_key;
    END IF;
END $$;

ALTER FUNCTION inbox.begin_effect(consumer text, event_id text, name text, timeout interval, OUT action text, OUT idempotency_key uuid, OUT attempt integer, OUT result text) OWNER TO format1_owner;

CREATE FUNCTION inbox.check_consumer(consumer text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF coalesce(octet_length(consumer), 0) NOT BETWEEN 1 AND 512 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the consumer name must have 1 to 512 bytes';
    END IF;
END $$;

ALTER FUNCTION inbox.check_consumer(consumer text) OWNER TO format1_owner;

CREATE FUNCTION inbox.claim(consumer text, event_id text, aggregate_type text DEFAULT NULL::text, aggregate_id text DEFAULT NULL::text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM inbox.check_consumer(consumer);
    IF aggregate_id <> '' THEN
        PERFORM inbox.lock(inbox.lock_key(consumer, event_id, aggregate_type, aggregate_id));
    END IF;
    IF current_setting('transaction_isolation') = 'read committed' THEN
        INSERT INTO inbox.claims VALUES (claim.consumer, inbox.event_key(claim.event_id)) ON CONFLICT DO NOTHING;
        RETURN FOUND;
    END IF;
    -- At stricter levels ON CONFLICT fails on a claim newer than the snapshot, though the answer is known.
    BEGIN
        INSERT INTO inbox.claims VALUES (claim.consumer, inbox.event_key(claim.event_id));
        RETURN true;
    EXCEPTION WHEN unique_violation THEN
        RETURN false;
    END;
END $$;

ALTER FUNCTION inbox.claim(consumer text, event_id text, aggregate_type text, aggregate_id text) OWNER TO format1_owner;

CREATE FUNCTION inbox.claim_batch(consumer text, event_ids text[]) RETURNS boolean[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    answers boolean[];
BEGIN
    PERFORM inbox.check_consumer(consumer);
    WITH given AS MATERIALIZED (
        SELECT inbox.event_key(id) COLLATE "C" AS key, place FROM unnest(event_ids) WITH ORDINALITY AS e (id, place)
    ), won AS (
        -- Sorted, so that two batches cannot deadlock.
        INSERT INTO inbox.claims AS c SELECT claim_batch.consumer, key FROM given ORDER BY key
        ON CONFLICT DO NOTHING RETURNING c.event_id AS key
    )
    SELECT array_agg(nth = 1 AND key IN (SELECT key FROM won) ORDER BY place) INTO answers
    FROM (SELECT key, place, row_number() OVER (PARTITION BY key ORDER BY place) AS nth FROM given) AS numbered;
    RETURN coalesce(answers, '{}');
END $$;

ALTER FUNCTION inbox.claim_batch(consumer text, event_ids text[]) OWNER TO format1_owner;

CREATE FUNCTION inbox.digest(VARIADIC parts text[]) RETURNS uuid
    LANGUAGE sql STABLE
    AS $$
    SELECT encode(substr(sha256(convert_to(parts::text, 'UTF8')), 1, 16), 'hex')::uuid
$$;

ALTER FUNCTION inbox.digest(VARIADIC parts text[]) OWNER TO format1_owner;

CREATE FUNCTION inbox.discard(consumer text, event_id text) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
DECLARE
    key text := inbox.event_key(event_id);
BEGIN
    PERFORM inbox.lock(inbox.lock_key(f.consumer, key, f.aggregate_type, f.aggregate_id))
    FROM inbox.failures f WHERE f.consumer = discard.consumer AND f.event_id = key;
    DELETE FROM inbox.failures f WHERE f.consumer = discard.consumer AND f.event_id = key;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM inbox.claim(consumer, key);
    RETURN true;
END $$;

ALTER FUNCTION inbox.discard(consumer text, event_id text) OWNER TO format1_owner;

CREATE FUNCTION inbox.due(consumer text, max_messages integer DEFAULT 100, lease interval DEFAULT '00:00:10'::interval) RETURNS TABLE(event_id text, aggregate_type text, aggregate_id text, headers text, payload bytea)
    LANGUAGE sql
    SET enable_seqscan TO 'off'
    AS $$
    WITH heads AS (
        UPDATE inbox.failures f SET leased_until = now() + lease
        WHERE f.consumer = due.consumer AND f.event_id = ANY (ARRAY(
            SELECT d.event_id FROM inbox.failures d
            WHERE d.consumer = due.consumer AND d.status = 'RETRYING' AND d.retry_at <= now()
              AND (d.leased_until IS NULL OR d.leased_until <= now())
            ORDER BY d.retry_at LIMIT max_messages FOR UPDATE SKIP LOCKED))
        RETURNING f.hold_key, f.position, f.attempts
    )
    -- A row that never failed brings those behind it, so that a released aggregate drains in batches.
    SELECT m.event_id, m.aggregate_type, m.aggregate_id, m.headers::text, m.payload
    FROM heads h, LATERAL (
        SELECT * FROM inbox.failures f WHERE f.hold_key = h.hold_key AND f.position >= h.position ORDER BY f.position
        LIMIT CASE WHEN h.attempts = 0 THEN max_messages / (SELECT count(*) FROM heads) ELSE 1 END
    ) m
    ORDER BY m.position
$$;

ALTER FUNCTION inbox.due(consumer text, max_messages integer, lease interval) OWNER TO format1_owner;

CREATE FUNCTION inbox.event_key(event_id text) RETURNS text
    LANGUAGE plpgsql STABLE
    AS $_$
DECLARE
    lowered text := lower(event_id COLLATE "C");
BEGIN
    IF coalesce(event_id, '') = '' THEN
        RAISE invalid_parameter_value
            USING MESSAGE = 'the event ID is null or empty: pass the message''s idempotency-key header';
    END IF;
    RETURN CASE
        WHEN octet_length(event_id) > 512 THEN 'long:' || inbox.digest(event_id)::text
        WHEN event_id = lowered THEN event_id
        WHEN lowered COLLATE "C" ~ '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$' THEN lowered
        ELSE event_id
    END;
END $_$;

ALTER FUNCTION inbox.event_key(event_id text) OWNER TO format1_owner;

CREATE FUNCTION inbox.fail(consumer text, event_id text, aggregate_type text, aggregate_id text, headers text, payload bytea, reason text, owner text DEFAULT NULL::text, max_attempts integer DEFAULT 10, initial_delay interval DEFAULT '00:00:02'::interval, max_delay interval DEFAULT '00:01:00'::interval, ordered boolean DEFAULT true) RETURNS text
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
DECLARE
    key   text := inbox.event_key(coalesce(
        nullif(event_id, ''),
        'no-id:' || inbox.digest(aggregate_type, aggregate_id, headers, encode(sha256(payload), 'hex'))::text));
    turn  uuid := inbox.lock_key(consumer, key, aggregate_type, aggregate_id);
    tries integer;
    dead  boolean;
BEGIN
    PERFORM inbox.check_consumer(consumer);
    PERFORM inbox.lock(turn);
    IF EXISTS (SELECT FROM inbox.claims c WHERE c.consumer = fail.consumer AND c.event_id = key) THEN
        DELETE FROM inbox.failures f WHERE f.consumer = fail.consumer AND f.event_id = key;
        RETURN NULL;
    END IF;
    -- It was inbox.receive that failed. A retry of its own would let the event overtake an earlier one.
    IF ordered AND event_id <> '' AND key <> (
        SELECT f.event_id FROM inbox.failures f WHERE f.hold_key = turn ORDER BY f.position LIMIT 1
    ) THEN
        INSERT INTO inbox.failures
            (consumer, event_id, status, aggregate_type, aggregate_id, headers, payload, owner, hold_key)
        VALUES (consumer, key, 'HELD', aggregate_type, aggregate_id, coalesce(headers, '{}')::json, payload, owner, turn)
        ON CONFLICT DO NOTHING;
        RETURN 'HELD';
    END IF;

    INSERT INTO inbox.failures AS f
        (consumer, event_id, status, aggregate_type, aggregate_id, headers, payload, attempts, hold_key)
    VALUES (consumer, key, 'DEAD', aggregate_type, aggregate_id, coalesce(headers, '{}')::json, payload, 1,
            CASE WHEN ordered THEN turn ELSE inbox.lock_key(consumer, key, NULL, NULL) END)
    ON CONFLICT ON CONSTRAINT failures_pkey DO UPDATE SET attempts = f.attempts + 1
    RETURNING f.attempts INTO tries;

    dead := tries >= max_attempts OR coalesce(event_id, '') = '';
    UPDATE inbox.failures f
    SET status = CASE WHEN dead THEN 'DEAD' ELSE 'RETRYING' END,
        retry_at = CASE WHEN NOT dead THEN clock_timestamp() + make_interval(secs => least(
            extract(epoch FROM max_delay), extract(epoch FROM initial_delay) * 2 ^ least(tries - 1, 60))) END,
        leased_until = NULL, reason = left(fail.reason, 2000), owner = fail.owner
    WHERE f.consumer = fail.consumer AND f.event_id = key;
    RETURN CASE WHEN dead THEN 'DEAD' ELSE 'RETRYING' END;
END $$;

ALTER FUNCTION inbox.fail(consumer text, event_id text, aggregate_type text, aggregate_id text, headers text, payload bytea, reason text, owner text, max_attempts integer, initial_delay interval, max_delay interval, ordered boolean) OWNER TO format1_owner;

CREATE FUNCTION inbox.finish_effect(idempotency_key uuid, attempt integer, status text, note text DEFAULT NULL::text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF coalesce(status, '') NOT IN ('DONE', 'NOT_DONE', 'UNCERTAIN') THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the status must be DONE, NOT_DONE or UNCERTAIN';
    END IF;
    UPDATE inbox.effects e
    SET status = finish_effect.status, updated_at = now(),
        result = CASE WHEN finish_effect.status = 'DONE' THEN note END,
        reason = CASE WHEN finish_effect.status <> 'DONE' THEN left(note, 2000) END
    WHERE e.idempotency_key = finish_effect.idempotency_key AND e.status <> 'DONE'
      AND (finish_effect.status = 'DONE' OR (e.status = 'STARTED' AND e.attempt = finish_effect.attempt));
    RETURN FOUND;
END $$;

ALTER FUNCTION inbox.finish_effect(idempotency_key uuid, attempt integer, status text, note text) OWNER TO format1_owner;

CREATE FUNCTION inbox.lock(VARIADIC keys uuid[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO inbox.locks (key) SELECT DISTINCT k FROM unnest(keys) AS k ORDER BY k
    ON CONFLICT (key) DO UPDATE SET locked_at = now();
END $$;

ALTER FUNCTION inbox.lock(VARIADIC keys uuid[]) OWNER TO format1_owner;

CREATE FUNCTION inbox.lock_key(consumer text, event_id text, aggregate_type text, aggregate_id text) RETURNS uuid
    LANGUAGE sql STABLE
    AS $$
    SELECT CASE
        WHEN aggregate_id <> '' THEN inbox.digest(consumer, coalesce(aggregate_type, ''), aggregate_id)
        ELSE inbox.digest(consumer, inbox.event_key(event_id))
    END
$$;

ALTER FUNCTION inbox.lock_key(consumer text, event_id text, aggregate_type text, aggregate_id text) OWNER TO format1_owner;

CREATE FUNCTION inbox.purge(older_than interval DEFAULT '90 days'::interval, batch_size integer DEFAULT 10000, consumer text DEFAULT NULL::text) RETURNS bigint
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_custom_plan'
    AS $$
DECLARE
    total bigint;
BEGIN
    IF (older_than >= interval '0' AND batch_size > 0) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'older_than must not be negative, and batch_size must be positive';
    END IF;
    WITH claims AS (
        DELETE FROM inbox.claims WHERE ctid = ANY (ARRAY(
            SELECT c.ctid FROM inbox.claims c
            WHERE c.claimed_at < now() - older_than AND (purge.consumer IS NULL OR c.consumer = purge.consumer)
            ORDER BY c.claimed_at LIMIT batch_size FOR UPDATE SKIP LOCKED))
        RETURNING 1
    ), effects AS (
        DELETE FROM inbox.effects WHERE ctid = ANY (ARRAY(
            SELECT e.ctid FROM inbox.effects e
            WHERE e.updated_at < now() - older_than AND (purge.consumer IS NULL OR e.consumer = purge.consumer)
              AND e.status IN ('DONE', 'NOT_DONE')
              -- A stored message will run again, and must find what it has already done.
              AND NOT EXISTS (SELECT FROM inbox.failures f WHERE f.event_id = e.event_id)
            ORDER BY e.updated_at LIMIT batch_size FOR UPDATE SKIP LOCKED))
        RETURNING 1
    ), locks AS (
        DELETE FROM inbox.locks WHERE ctid = ANY (ARRAY(
            SELECT l.ctid FROM inbox.locks l WHERE l.locked_at < now() - interval '1 hour'
            LIMIT batch_size FOR UPDATE SKIP LOCKED))
        RETURNING 1
    )
    SELECT (SELECT count(*) FROM claims) + (SELECT count(*) FROM effects) + (SELECT count(*) FROM locks) INTO total;
    RETURN total;
END $$;

ALTER FUNCTION inbox.purge(older_than interval, batch_size integer, consumer text) OWNER TO format1_owner;

CREATE FUNCTION inbox.receive(consumer text, event_id text, aggregate_type text, aggregate_id text, headers text, payload bytea, owner text DEFAULT NULL::text) RETURNS text
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
DECLARE
    key  text := inbox.event_key(event_id);
    turn uuid := inbox.lock_key(consumer, event_id, aggregate_type, aggregate_id);
    due  boolean;
BEGIN
    PERFORM inbox.check_consumer(consumer);
    PERFORM inbox.lock(turn);
    SELECT coalesce(f.retry_at <= clock_timestamp(), false) INTO due
    FROM inbox.failures f WHERE f.consumer = receive.consumer AND f.event_id = key;

    IF due THEN
        DELETE FROM inbox.failures f WHERE f.consumer = receive.consumer AND f.event_id = key;
    ELSIF NOT due THEN
        RETURN 'held';
    ELSIF EXISTS (SELECT FROM inbox.failures f WHERE f.hold_key = turn) THEN
        IF EXISTS (SELECT FROM inbox.claims c WHERE c.consumer = receive.consumer AND c.event_id = key) THEN
            RETURN 'repeat';
        END IF;
        INSERT INTO inbox.failures
            (consumer, event_id, status, aggregate_type, aggregate_id, headers, payload, owner, hold_key)
        VALUES (consumer, key, 'HELD', aggregate_type, aggregate_id, coalesce(headers, '{}')::json, payload, owner, turn);
        RETURN 'held';
    END IF;
    RETURN CASE WHEN inbox.claim(consumer, key) THEN 'run' ELSE 'repeat' END;
END $$;

ALTER FUNCTION inbox.receive(consumer text, event_id text, aggregate_type text, aggregate_id text, headers text, payload bytea, owner text) OWNER TO format1_owner;

CREATE FUNCTION inbox.receive_batch(consumer text, event_ids text[], aggregate_types text[], aggregate_ids text[]) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    turns    uuid[];
    troubled uuid[];
    places   bigint[];
    clear    text[];
    won      boolean[];
    answers  text[] := array_fill(NULL::text, ARRAY[cardinality(event_ids)]);
BEGIN
    turns := ARRAY(
        SELECT inbox.lock_key(consumer, id, type, aggregate)
        FROM unnest(event_ids, aggregate_types, aggregate_ids) AS e (id, type, aggregate));
    PERFORM inbox.lock(VARIADIC turns);

    troubled := ARRAY(
        SELECT turn FROM unnest(event_ids, turns) AS e (id, turn)
        WHERE (SELECT true FROM inbox.failures f WHERE f.hold_key = turn LIMIT 1)
           OR (SELECT true FROM inbox.failures f
               WHERE f.consumer = receive_batch.consumer AND f.event_id = inbox.event_key(id)));
    SELECT array_agg(place ORDER BY place), array_agg(id ORDER BY place) INTO places, clear
    FROM unnest(event_ids, turns) WITH ORDINALITY AS e (id, turn, place) WHERE turn <> ALL (troubled);

    won := inbox.claim_batch(consumer, clear);
    FOR i IN 1 .. cardinality(won) LOOP
        answers[places[i]] := CASE WHEN won[i] THEN 'run' ELSE 'repeat' END;
    END LOOP;
    RETURN answers;
END $$;

ALTER FUNCTION inbox.receive_batch(consumer text, event_ids text[], aggregate_types text[], aggregate_ids text[]) OWNER TO format1_owner;

CREATE FUNCTION inbox.release_next() RETURNS trigger
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
BEGIN
    PERFORM inbox.lock(OLD.hold_key);
    UPDATE inbox.failures SET status = 'RETRYING', retry_at = now()
    WHERE hold_key = OLD.hold_key AND status = 'HELD'
      AND position = (SELECT min(position) FROM inbox.failures WHERE hold_key = OLD.hold_key);
    RETURN NULL;
END $$;

ALTER FUNCTION inbox.release_next() OWNER TO format1_owner;

CREATE FUNCTION inbox.resolve_effect(idempotency_key uuid, done boolean, result text DEFAULT NULL::text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    effect inbox.effects;
BEGIN
    UPDATE inbox.effects e
    SET status = CASE done WHEN true THEN 'DONE' WHEN false THEN 'NOT_DONE' END, updated_at = now(),
        result = CASE WHEN done THEN resolve_effect.result END, reason = 'resolved by an operator'
    WHERE e.idempotency_key = resolve_effect.idempotency_key
      AND (e.status = 'UNCERTAIN' OR (e.status = 'STARTED' AND e.deadline <= now()))
    RETURNING e.* INTO effect;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM inbox.retry(effect.consumer, effect.event_id);
    RETURN true;
END $$;

ALTER FUNCTION inbox.resolve_effect(idempotency_key uuid, done boolean, result text) OWNER TO format1_owner;

CREATE FUNCTION inbox.retry(consumer text, event_id text) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
BEGIN
    UPDATE inbox.failures f SET status = 'RETRYING', retry_at = now(), leased_until = NULL, attempts = 0
    WHERE f.consumer = retry.consumer AND f.event_id = inbox.event_key(retry.event_id) AND f.status <> 'HELD';
    RETURN FOUND;
END $$;

ALTER FUNCTION inbox.retry(consumer text, event_id text) OWNER TO format1_owner;

CREATE FUNCTION outbox.adopted_headers(value text) RETURNS jsonb
    LANGUAGE plpgsql STRICT
    AS $$
BEGIN
    RETURN CASE
        WHEN value IN ('', 'null', '[]') THEN NULL
        WHEN jsonb_typeof(value::jsonb) = 'object' THEN value::jsonb
        ELSE jsonb_build_object('headers', value)
    END;
EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
    RETURN jsonb_build_object('headers', value);
END
$$;

ALTER FUNCTION outbox.adopted_headers(value text) OWNER TO format1_owner;

CREATE FUNCTION outbox.adopted_time(value text, zone text) RETURNS timestamp with time zone
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN CASE WHEN zone IS NULL THEN value::timestamptz ELSE value::timestamp AT TIME ZONE zone END;
EXCEPTION WHEN data_exception THEN
    RETURN 'infinity';
END
$$;

ALTER FUNCTION outbox.adopted_time(value text, zone text) OWNER TO format1_owner;

CREATE FUNCTION outbox.adoption_function(adoption text, job text) RETURNS text
    LANGUAGE sql STABLE
    RETURN format('outbox.%s_%s()'::text, job, "left"(encode(sha256(convert_to(adoption, 'UTF8'::name)), 'hex'::text), 16));

ALTER FUNCTION outbox.adoption_function(adoption text, job text) OWNER TO format1_owner;

CREATE FUNCTION outbox.aggregate_key(aggregate_type text, aggregate_id text) RETURNS bigint
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN (hashtextextended((aggregate_id COLLATE "C"), (0)::bigint) # ((hashtext((aggregate_type COLLATE "C")))::bigint & '4294967295'::bigint));

ALTER FUNCTION outbox.aggregate_key(aggregate_type text, aggregate_id text) OWNER TO format1_owner;

CREATE FUNCTION outbox.attach(adoption text, job text, body text, owned_like regclass) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    adopted outbox.adoptions := (SELECT a FROM outbox.adoptions a WHERE name = adoption);
    routine text := outbox.adoption_function(adoption, job);
    runs_as regrole := (SELECT relowner FROM pg_class WHERE oid = owned_like);
    home regnamespace := (SELECT relnamespace FROM pg_class WHERE oid = 'outbox.events'::regclass);
    may_own boolean := has_schema_privilege(runs_as::oid, home::oid, 'CREATE');
BEGIN
    IF body IS NOT NULL THEN
        EXECUTE format('CREATE OR REPLACE FUNCTION %s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER '
                       'SET search_path = pg_catalog, pg_temp SET datestyle = ISO %s AS %L',
                       routine, CASE WHEN job = 'delete' THEN 'SET enable_seqscan = off' END, body);
        EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', routine);
        IF NOT may_own THEN
            EXECUTE format('GRANT CREATE ON SCHEMA %s TO %s', home, runs_as);
        END IF;
        EXECUTE format('ALTER FUNCTION %s OWNER TO %s', routine, runs_as);
        IF NOT may_own THEN
            EXECUTE format('REVOKE CREATE ON SCHEMA %s FROM %s', home, runs_as);
        END IF;
    END IF;
    EXECUTE format(
        CASE job
            WHEN 'forward' THEN 'CREATE OR REPLACE TRIGGER outboxd_forward AFTER INSERT ON %s'
            WHEN 'mark' THEN 'CREATE TRIGGER outboxd_mark BEFORE INSERT ON %s'
            -- At commit, so that the application can still read or delete its own row.
            WHEN 'delete' THEN 'CREATE CONSTRAINT TRIGGER outboxd_delete AFTER INSERT ON %s INITIALLY DEFERRED'
        END
        -- A loader that switches triggers off still writes events. A logical replica, which runs no query, does not.
        || ' FOR EACH ROW WHEN (current_query() IS NOT NULL OR current_setting(''session_replication_role'') <> ''replica'')'
        || ' EXECUTE FUNCTION %s',
        adopted.source,
        -- An argument, not a row to look up: a writer with an older snapshot must see the change too.
        CASE WHEN job = 'forward' AND adopted.stage <> 'forwarding' THEN left(routine, -1) || '''queue'')' ELSE routine END);
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER outboxd_%s', adopted.source, job);
END
$$;

ALTER FUNCTION outbox.attach(adoption text, job text, body text, owned_like regclass) OWNER TO format1_owner;

CREATE FUNCTION outbox.begin_adoption(adoption text, adopted regclass, backfill text) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    holder regclass := (SELECT source FROM outbox.adoptions JOIN pg_class ON oid = source WHERE name = adoption);
BEGIN
    IF holder <> adopted THEN
        RAISE '% was adopted under the name %; undo that first', holder, adoption;
    END IF;
    INSERT INTO outbox.adoptions AS a
    VALUES (adoption, adopted, CASE WHEN backfill IS NULL THEN 'forwarding' ELSE 'copying' END, backfill)
    ON CONFLICT (name) DO UPDATE SET
        source = adopted,
        stage = CASE
            WHEN a.stage = 'draining' OR a.stage = 'copying' AND backfill IS NULL THEN 'draining' ELSE excluded.stage END,
        undelivered = CASE
            WHEN a.stage = 'draining' THEN a.undelivered
            -- Rows that were written while the trigger was gone or disabled have not become events.
            WHEN a.stage = 'forwarding' AND backfill IS NULL AND EXISTS (
                SELECT FROM pg_trigger WHERE tgrelid = adopted AND tgname = 'outboxd_forward' AND tgenabled <> 'D')
                THEN a.undelivered
            ELSE backfill END;
END
$$;

ALTER FUNCTION outbox.begin_adoption(adoption text, adopted regclass, backfill text) OWNER TO format1_owner;

CREATE FUNCTION outbox.close_last_deliveries(places tid[], at_destination text) RETURNS void
    LANGUAGE plpgsql
    AS $$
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

ALTER FUNCTION outbox.close_last_deliveries(places tid[], at_destination text) OWNER TO format1_owner;

CREATE FUNCTION outbox.conclude(outcomes outbox.outcome[], keep boolean) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_nestloop TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    AS $$
DECLARE
    ids uuid[] := ARRAY(SELECT id FROM unnest(outcomes));
    alike record;
BEGIN
    DELETE FROM outbox.deliveries d USING unnest(outcomes) o
    WHERE d.event_id = ANY (ARRAY(SELECT id FROM unnest(outcomes) WHERE kind IN ('acked', 'dropped', 'discarded', 'void')))
      AND (d.event_id, d.seq, d.destination) = (o.id, o.seq, o.destination)
      AND o.kind IN ('acked', 'dropped', 'discarded', 'void');
    PERFORM outbox.update_holds(outcomes);

    FOR alike IN
        WITH news AS MATERIALIZED (
            SELECT o.*, worst.*
            FROM (
                SELECT id, seq, array_agg(destination COLLATE "default") FILTER (WHERE kind = 'acked') AS acked,
                       max(reason) FILTER (WHERE kind = 'dropped') AS dropped,
                       max(reason) FILTER (WHERE kind = 'discarded') AS discarded
                FROM unnest(outcomes) GROUP BY id, seq
            ) o
            LEFT JOIN LATERAL (
                SELECT CASE WHEN d.next_try_at = 'infinity' THEN 'DEAD' ELSE 'PENDING' END AS status, d.attempts, d.reason
                FROM outbox.deliveries d WHERE d.event_id = o.id AND d.seq = o.seq
                ORDER BY 1, d.attempts DESC, d.reason LIMIT 1
            ) worst ON true
        ), unfinished AS (
            UPDATE outbox.events_pending e
            SET status = n.status, attempts = n.attempts, last_error = n.reason,
                delivered_to = CASE WHEN e.delivered_to @> n.acked THEN e.delivered_to ELSE e.delivered_to || n.acked END,
                discard_reason = coalesce(n.discarded, e.discard_reason)
            FROM news n
            WHERE e.id = ANY (ids) AND (e.id, e.seq) = (n.id, n.seq) AND n.status IS NOT NULL
              AND ((e.status, e.attempts, e.last_error) IS DISTINCT FROM (n.status, n.attempts, n.reason)
                   OR n.discarded IS NOT NULL OR NOT coalesce(e.delivered_to, '{}') @> n.acked)
        ), finished AS MATERIALIZED (
            SELECT e.ctid AS place, e.id, e.seq FROM outbox.events_pending e
            WHERE e.id = ANY (ARRAY(SELECT id FROM news WHERE status IS NULL)) FOR UPDATE
        )
        SELECT array_agg(place) AS places, n.acked, n.dropped, n.discarded FROM finished JOIN news n USING (id, seq)
        WHERE n.status IS NULL GROUP BY n.acked, n.dropped, n.discarded
    LOOP
        PERFORM outbox.finish(alike.places, true, alike.acked, alike.dropped, alike.discarded, keep);
    END LOOP;
END
$$;

ALTER FUNCTION outbox.conclude(outcomes outbox.outcome[], keep boolean) OWNER TO format1_owner;

CREATE FUNCTION outbox.derived_id(name text, event outbox.adopted_row, with_content boolean) RETURNS uuid
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    hash bytea := sha256(convert_to(ARRAY[name, event.id]::text, 'UTF8'));
BEGIN
    IF with_content THEN
        hash := sha256(hash || coalesce(event.payload_bytes, '') || convert_to(
            ARRAY[event.event_type, event.aggregate_type, event.aggregate_id, event.payload]::text, 'UTF8'));
    END IF;
    hash := set_byte(set_byte(hash, 6, get_byte(hash, 6) & 15 | 128), 8, get_byte(hash, 8) & 63 | 128);
    RETURN encode(substr(hash, 1, 16), 'hex');
END
$$;

ALTER FUNCTION outbox.derived_id(name text, event outbox.adopted_row, with_content boolean) OWNER TO format1_owner;

CREATE FUNCTION outbox.detach(adoption text, VARIADIC jobs text[]) RETURNS void
    LANGUAGE plpgsql
    SET client_min_messages TO 'warning'
    AS $$
DECLARE
    job text;
BEGIN
    FOREACH job IN ARRAY jobs LOOP
        EXECUTE format('DROP FUNCTION IF EXISTS %s CASCADE', outbox.adoption_function(adoption, job));
    END LOOP;
END
$$;

ALTER FUNCTION outbox.detach(adoption text, VARIADIC jobs text[]) OWNER TO format1_owner;

CREATE FUNCTION outbox.discard(ids uuid[], at_destination text, why text) RETURNS uuid[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET row_security TO 'off'
    AS $$
DECLARE
    outcomes outbox.outcome[];
BEGIN
    PERFORM outbox.lock_deliveries();
    outcomes := ARRAY(
        SELECT (event_id, seq, line, destination, 'discarded', NULL, NULL, NULL, why, NULL, NULL)::outbox.outcome
        FROM outbox.deliveries WHERE event_id = ANY (ids) AND (at_destination IS NULL OR destination = at_destination)
        UNION ALL
        -- Events that are not parked have no deliveries, so they can only be discarded whole.
        SELECT (id, seq, aggregate_key, '', 'discarded', NULL, NULL, NULL, why, NULL, NULL)::outbox.outcome
        FROM outbox.events_pending WHERE id = ANY (ids) AND at_destination IS NULL);
    PERFORM outbox.conclude(outcomes, true);
    RETURN ARRAY(SELECT DISTINCT id FROM unnest(outcomes));
END
$$;

ALTER FUNCTION outbox.discard(ids uuid[], at_destination text, why text) OWNER TO format1_owner;

CREATE FUNCTION outbox.drain_adoption(adoption text, max_rows integer) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    queued record;
    drained bigint := 0;
BEGIN
    PERFORM FROM outbox.adoptions WHERE name = adoption AND stage <> 'copying' FOR UPDATE;
    IF NOT FOUND THEN
        RAISE 'the old rows of % have not been copied; run `outboxd adopt` on it again', adoption;
    END IF;
    FOR queued IN SELECT place, event FROM outbox.adoption_queue WHERE name = adoption ORDER BY place LIMIT max_rows LOOP
        PERFORM outbox.forward(adoption, queued.event, queued.place < 0);
        DELETE FROM outbox.adoption_queue WHERE name = adoption AND place = queued.place;
        drained := drained + 1;
    END LOOP;
    RETURN drained;
END
$$;

ALTER FUNCTION outbox.drain_adoption(adoption text, max_rows integer) OWNER TO format1_owner;

CREATE FUNCTION outbox.due_topics(low bigint, high bigint) RETURNS json
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET row_security TO 'off'
    AS $$
BEGIN
    -- One index probe per topic, however many events wait on it.
    RETURN (
        WITH RECURSIVE topics AS (
            (SELECT destination, topic FROM outbox.holds WHERE next_try_at < 'infinity' ORDER BY 1, 2 LIMIT 1)
            UNION ALL
            SELECT next.* FROM topics t, LATERAL (
                SELECT h.destination, h.topic FROM outbox.holds h
                WHERE h.next_try_at < 'infinity' AND (h.destination, h.topic) > (t.destination, t.topic)
                ORDER BY 1, 2 LIMIT 1
            ) next
        )
        SELECT coalesce(json_agg(json_build_array(destination, topic)), '[]') FROM topics t
        WHERE now() >= (
            SELECT h.next_try_at FROM outbox.holds h
            WHERE (h.destination, h.topic) = (t.destination, t.topic) AND h.line BETWEEN low AND high
              AND h.next_try_at < 'infinity' AND h.next_try_at <= now()
            ORDER BY h.next_try_at LIMIT 1));
END
$$;

ALTER FUNCTION outbox.due_topics(low bigint, high bigint) OWNER TO format1_owner;

CREATE FUNCTION outbox.end_adoption(adoption text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    DELETE FROM outbox.adoptions WHERE name = adoption AND stage = 'forwarding';
    IF NOT FOUND THEN
        RAISE '% is not adopted, or its backfill has not finished; run `outboxd adopt` on it first', adoption;
    END IF;
    PERFORM outbox.detach(adoption, 'forward', 'mark', 'delete');
END
$$;

ALTER FUNCTION outbox.end_adoption(adoption text) OWNER TO format1_owner;

CREATE FUNCTION outbox.enqueue(event_type text, aggregate_type text, aggregate_id text, payload text DEFAULT NULL::text, headers text DEFAULT NULL::text, schema_version integer DEFAULT NULL::integer, id text DEFAULT NULL::text, content_type text DEFAULT NULL::text, payload_bytes bytea DEFAULT NULL::bytea, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone, take_turns boolean DEFAULT false) RETURNS uuid
    LANGUAGE plpgsql
    AS $$
DECLARE
    event_id uuid := coalesce(id::uuid, outbox.new_id());
BEGIN
    IF take_turns THEN
        PERFORM outbox.take_turn(aggregate_type, aggregate_id);
    END IF;
    INSERT INTO outbox.events (id, event_type, aggregate_type, aggregate_id, payload, headers, schema_version,
                               content_type, payload_bytes, deliver_at)
    VALUES (event_id, event_type, aggregate_type, aggregate_id, payload::json, headers::jsonb,
            coalesce(schema_version, 1), content_type, payload_bytes, deliver_at);
    RETURN event_id;
END
$$;

ALTER FUNCTION outbox.enqueue(event_type text, aggregate_type text, aggregate_id text, payload text, headers text, schema_version integer, id text, content_type text, payload_bytes bytea, deliver_at timestamp with time zone, take_turns boolean) OWNER TO format1_owner;

CREATE FUNCTION outbox.new_id() RETURNS uuid
    LANGUAGE sql
    RETURN ((OVERLAY(lpad(to_hex(((date_part('epoch'::text, clock_timestamp()) * (4096000)::double precision))::bigint), 15, '0'::text) PLACING '7'::text FROM 13 FOR 0) || substr((gen_random_uuid())::text, 19)))::uuid;

ALTER FUNCTION outbox.new_id() OWNER TO format1_owner;

SET default_tablespace = '';

CREATE TABLE outbox.events (
    id uuid DEFAULT outbox.new_id() NOT NULL,
    seq bigint NOT NULL,
    aggregate_key bigint DEFAULT 0 NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    processed_at timestamp with time zone,
    deliver_at timestamp with time zone,
    schema_version integer DEFAULT 1 NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    size integer DEFAULT 0 NOT NULL,
    status text DEFAULT 'PENDING'::text NOT NULL,
    stage text DEFAULT 'ready'::text NOT NULL,
    event_type text NOT NULL,
    aggregate_type text NOT NULL,
    aggregate_id text NOT NULL,
    content_type text,
    headers jsonb,
    payload json,
    payload_bytes bytea,
    last_error text,
    delivered_to text[],
    too_large text,
    discard_reason text,
    only_to text,
    not_to text[]
)
PARTITION BY LIST (status);
ALTER TABLE ONLY outbox.events ALTER COLUMN id SET STATISTICS 10;
ALTER TABLE ONLY outbox.events ALTER COLUMN seq SET STATISTICS 10;
ALTER TABLE ONLY outbox.events ALTER COLUMN aggregate_key SET STATISTICS 10;
ALTER TABLE ONLY outbox.events ALTER COLUMN created_at SET STATISTICS 10;
ALTER TABLE ONLY outbox.events ALTER COLUMN processed_at SET STATISTICS 10;
ALTER TABLE ONLY outbox.events ALTER COLUMN deliver_at SET STATISTICS 10;
ALTER TABLE ONLY outbox.events ALTER COLUMN schema_version SET STATISTICS 10;
ALTER TABLE ONLY outbox.events ALTER COLUMN attempts SET STATISTICS 10;
ALTER TABLE ONLY outbox.events ALTER COLUMN size SET STATISTICS 10;
ALTER TABLE ONLY outbox.events ALTER COLUMN status SET STATISTICS 10;
ALTER TABLE ONLY outbox.events ALTER COLUMN stage SET STATISTICS 10;
ALTER TABLE ONLY outbox.events ALTER COLUMN event_type SET STATISTICS 10;
ALTER TABLE ONLY outbox.events ALTER COLUMN aggregate_type SET STATISTICS 10;
ALTER TABLE ONLY outbox.events ALTER COLUMN aggregate_id SET STATISTICS 10;
ALTER TABLE ONLY outbox.events ALTER COLUMN content_type SET STATISTICS 10;
ALTER TABLE ONLY outbox.events ALTER COLUMN headers SET STATISTICS 10;
ALTER TABLE ONLY outbox.events ALTER COLUMN payload SET STATISTICS 10;
ALTER TABLE ONLY outbox.events ALTER COLUMN payload_bytes SET STATISTICS 10;
ALTER TABLE ONLY outbox.events ALTER COLUMN last_error SET STATISTICS 10;
ALTER TABLE ONLY outbox.events ALTER COLUMN delivered_to SET STATISTICS 10;
ALTER TABLE ONLY outbox.events ALTER COLUMN too_large SET STATISTICS 10;
ALTER TABLE ONLY outbox.events ALTER COLUMN discard_reason SET STATISTICS 10;
ALTER TABLE ONLY outbox.events ALTER COLUMN only_to SET STATISTICS 10;
ALTER TABLE ONLY outbox.events ALTER COLUMN not_to SET STATISTICS 10;

ALTER TABLE outbox.events OWNER TO format1_owner;

SET default_table_access_method = heap;

CREATE TABLE outbox.events_pending (
    id uuid DEFAULT outbox.new_id() NOT NULL,
    seq bigint NOT NULL,
    aggregate_key bigint DEFAULT 0 NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    processed_at timestamp with time zone,
    deliver_at timestamp with time zone,
    schema_version integer DEFAULT 1 NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    size integer DEFAULT 0 NOT NULL,
    status text DEFAULT 'PENDING'::text NOT NULL,
    stage text DEFAULT 'ready'::text NOT NULL,
    event_type text NOT NULL,
    aggregate_type text NOT NULL,
    aggregate_id text NOT NULL,
    content_type text,
    headers jsonb,
    payload json,
    payload_bytes bytea,
    last_error text,
    delivered_to text[],
    too_large text,
    discard_reason text,
    only_to text,
    not_to text[]
)
WITH (autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='5000', autovacuum_vacuum_cost_delay='2', vacuum_truncate='false');
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN id SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN seq SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN aggregate_key SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN created_at SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN processed_at SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN deliver_at SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN schema_version SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN attempts SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN size SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN status SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN stage SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN event_type SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN aggregate_type SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN aggregate_id SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN content_type SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN headers SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN payload SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN payload SET COMPRESSION lz4;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN payload_bytes SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN payload_bytes SET COMPRESSION lz4;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN last_error SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN delivered_to SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN too_large SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN discard_reason SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN only_to SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_pending ALTER COLUMN not_to SET STATISTICS 10;

ALTER TABLE outbox.events_pending OWNER TO format1_owner;

CREATE FUNCTION outbox.examine_event(event outbox.events_pending) RETURNS outbox.events_pending
    LANGUAGE plpgsql
    AS $$
DECLARE
    payload_size bigint;
    headers_size bigint;
    longest_name bigint;
BEGIN
    IF num_nulls(event.event_type, event.aggregate_type, event.aggregate_id) > 0 THEN
        RAISE not_null_violation USING MESSAGE = 'an event needs an event_type, an aggregate_type and an aggregate_id';
    END IF;
    -- ORMs write NULL, JSON null or an empty array where they mean nothing.
    event.id := coalesce(event.id, outbox.new_id());
    event.created_at := coalesce(event.created_at, now());
    event.schema_version := coalesce(event.schema_version, 1);
    event.attempts := coalesce(event.attempts, 0);
    IF event.headers IN ('null', '[]') THEN
        event.headers := NULL;
    ELSIF jsonb_typeof(event.headers) <> 'object' THEN
        RAISE check_violation USING MESSAGE = 'an event''s headers must be a JSON object';
    END IF;
    IF event.payload IS NOT NULL AND event.payload_bytes IS NOT NULL THEN
        IF json_typeof(event.payload) <> 'null' THEN
            RAISE check_violation USING MESSAGE = 'an event has a payload or payload_bytes, not both';
        END IF;
        event.payload := NULL;
    END IF;
    IF event.stage = 'ready' AND event.deliver_at > clock_timestamp() THEN
        event.stage := 'delayed';
    END IF;

    -- An event past a limit is stored all the same: it is the relay that rejects it, not the business transaction.
    payload_size := coalesce(octet_length(event.payload::text), octet_length(event.payload_bytes), 0);
    headers_size := coalesce(octet_length(event.headers::text), 0);
    longest_name := greatest(octet_length(event.event_type), octet_length(event.aggregate_type),
                             octet_length(event.aggregate_id), octet_length(event.content_type));
    event.too_large := CASE
        WHEN payload_size > 16777216 THEN format('its payload is %s bytes and the limit is 16 MiB', payload_size)
        WHEN headers_size > 1048576 THEN format('its headers are %s bytes and the limit is 1 MiB', headers_size)
        WHEN longest_name > 65536 THEN format('one of its identifiers is %s bytes and the limit is 64 KiB', longest_name)
    END;
    event.size := CASE WHEN event.too_large IS NULL THEN payload_size + headers_size + 4 * longest_name ELSE 1024 END;
    RETURN event;
END
$$;

ALTER FUNCTION outbox.examine_event(event outbox.events_pending) OWNER TO format1_owner;

CREATE FUNCTION outbox.finish(places tid[], even_parked boolean, acked text[], dropped text, discarded text, keep boolean) RETURNS integer
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    finished integer;
BEGIN
    -- Both halves see the same rows, which is a third cheaper than passing them on with RETURNING.
    WITH kept AS (
        INSERT INTO outbox.events_history (
            id, seq, aggregate_key, created_at, deliver_at, schema_version, attempts, size, event_type, aggregate_type,
            aggregate_id, content_type, headers, payload, payload_bytes, processed_at, delivered_to, status, last_error)
        OVERRIDING SYSTEM VALUE
        SELECT id, seq, aggregate_key, created_at, deliver_at, schema_version, attempts, size, event_type, aggregate_type,
               aggregate_id, content_type, headers, payload, payload_bytes, now(), takers,
               CASE WHEN given_up IS NULL AND takers IS NOT NULL THEN 'PROCESSED' ELSE 'DISCARDED' END,
               CASE WHEN attempts = 0 THEN coalesce(given_up, dropped)
                    ELSE nullif(concat_ws('; ', coalesce(given_up, dropped), last_error), '') END
        FROM outbox.events_pending e, LATERAL (
            -- Until it is parked, these two columns hold whatever its writer put there.
            SELECT CASE WHEN delivered_to IS NULL OR stage <> 'parked' THEN acked
                        WHEN delivered_to @> acked THEN delivered_to ELSE delivered_to || acked END,
                   coalesce(discarded, CASE WHEN discard_reason IS NOT NULL AND stage = 'parked' THEN discard_reason END)
        ) so_far (takers, given_up)
        WHERE keep AND e.ctid = ANY (places)
    )
    DELETE FROM outbox.events_pending WHERE ctid = ANY (places) AND (even_parked OR stage <> 'parked');
    GET DIAGNOSTICS finished = ROW_COUNT;
    RETURN finished;
END
$$;

ALTER FUNCTION outbox.finish(places tid[], even_parked boolean, acked text[], dropped text, discarded text, keep boolean) OWNER TO format1_owner;

CREATE FUNCTION outbox.finish_adoption(adoption text, max_pause_ms integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    adopted regclass := (SELECT source FROM outbox.adoptions WHERE name = adoption AND stage <> 'forwarding');
BEGIN
    IF adopted IS NULL THEN
        RETURN true;
    END IF;
    -- The second time takes what was written during the first, which leaves little to do while writers wait.
    PERFORM outbox.drain_adoption(adoption, NULL);
    PERFORM outbox.drain_adoption(adoption, NULL);
    IF NOT outbox.pause_writers(adopted, 'SHARE ROW EXCLUSIVE', max_pause_ms, 1) THEN
        RETURN false;
    END IF;
    PERFORM outbox.drain_adoption(adoption, NULL);
    UPDATE outbox.adoptions SET stage = 'forwarding' WHERE name = adoption;
    PERFORM outbox.attach(adoption, 'forward', NULL, NULL);
    RETURN true;
END
$$;

ALTER FUNCTION outbox.finish_adoption(adoption text, max_pause_ms integer) OWNER TO format1_owner;

CREATE FUNCTION outbox.first_ready(low bigint, high bigint, floor bigint) RETURNS bigint
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET row_security TO 'off'
    AS $$
BEGIN
    RETURN coalesce((
        SELECT seq FROM outbox.events_pending
        WHERE stage = 'ready' AND status = 'PENDING' AND seq > floor AND aggregate_key BETWEEN low AND high
        ORDER BY seq LIMIT 1), 9223372036854775807);
END
$$;

ALTER FUNCTION outbox.first_ready(low bigint, high bigint, floor bigint) OWNER TO format1_owner;

CREATE FUNCTION outbox.forward(name text, event outbox.adopted_row, backfilled boolean) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    event_id uuid;
    as_json json := outbox.json_or_null(event.payload);
    as_bytes bytea := event.payload_bytes;
    own_headers jsonb := coalesce(outbox.adopted_headers(event.headers), '{}') || coalesce(event.more_headers, '{}');
    taken boolean := false;
BEGIN
    event.event_type := coalesce(event.event_type, 'unknown');
    event.aggregate_type := coalesce(event.aggregate_type, 'unknown');
    event.aggregate_id := coalesce(event.aggregate_id, '');
    IF (event.created_at BETWEEN '0001-01-02Z' AND '9999-12-30Z') IS NOT TRUE THEN
        event.created_at := now();
    END IF;
    -- A column that defaults to the application's own "now" asks for no delay, and a delay would cost the order.
    IF event.deliver_at <= event.created_at + interval '100 ms' THEN
        event.deliver_at := NULL;
    END IF;
    IF as_json IS NULL AND event.payload IS NOT NULL THEN
        as_bytes := convert_to(event.payload, 'UTF8');
        event.content_type := coalesce(event.content_type, 'text/plain; charset=utf-8');
    END IF;
    event_id := CASE
        WHEN coalesce(event.id, '') = '' THEN outbox.new_id()
        WHEN translate(event.id, '123456789abcdefABCDEF', '000000000000000000000') = '00000000-0000-0000-0000-000000000000'
            THEN event.id::uuid
        -- A counter repeats in another database and after a restart, and consumers would drop the second event.
        ELSE outbox.derived_id(name, event, ltrim(event.id, '0123456789') = '')
    END;

    FOR attempt IN 1..2 LOOP
        IF backfilled OR taken THEN
            PERFORM FROM outbox.events e
            WHERE e.id = event_id
              AND (e.event_type, e.aggregate_type, e.aggregate_id, e.payload::text, e.payload_bytes) IS NOT DISTINCT FROM
                  (event.event_type, event.aggregate_type, event.aggregate_id, as_json::text, as_bytes);
            EXIT WHEN FOUND;
        END IF;
        IF taken THEN
            -- Another event is waiting under this ID.
            event_id := outbox.derived_id(name, event, true);
        END IF;
        IF event.id NOT IN (event_id::text, '') THEN
            own_headers := own_headers || jsonb_build_object('original-id', event.id);
        END IF;
        INSERT INTO outbox.events (id, event_type, aggregate_type, aggregate_id, payload, payload_bytes, content_type,
                                   headers, deliver_at, schema_version, created_at)
        VALUES (event_id, event.event_type, event.aggregate_type, event.aggregate_id, as_json, as_bytes,
                event.content_type, nullif(own_headers, '{}'), event.deliver_at,
                CASE WHEN event.schema_version ~ '^-?[0-9]{1,9}$' THEN event.schema_version::integer ELSE 1 END,
                event.created_at)
        ON CONFLICT DO NOTHING;
        EXIT WHEN FOUND;
        taken := true;
    END LOOP;
END
$_$;

ALTER FUNCTION outbox.forward(name text, event outbox.adopted_row, backfilled boolean) OWNER TO format1_owner;

CREATE FUNCTION outbox.forward_32246165a3858c20() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET "DateStyle" TO 'iso'
    AS $$
DECLARE
    forwarded "outbox".adopted_row := ROW(
        CASE WHEN NEW."id" IS NOT NULL THEN concat(NEW."id") END,
        CASE WHEN NEW."type" IS NOT NULL THEN concat(NEW."type") END,
        CASE WHEN NEW."aggregatetype" IS NOT NULL THEN concat(NEW."aggregatetype") END,
        CASE WHEN NEW."aggregateid" IS NOT NULL THEN concat(NEW."aggregateid") END,
        CASE WHEN NEW."payload" IS NOT NULL THEN concat(NEW."payload") END,
        NULL,
        NULL,
        NULL,
        NULL,
        NULL,
        NULL,
        NULL
    )::"outbox".adopted_row;
BEGIN
    IF TG_NARGS = 0 THEN
        PERFORM "outbox".forward(E'public.legacy_outbox', forwarded, false);
    ELSE
        INSERT INTO "outbox".adoption_queue (name, event) VALUES (E'public.legacy_outbox', forwarded);
    END IF;
    RETURN NULL;
END
$$;

ALTER FUNCTION outbox.forward_32246165a3858c20() OWNER TO format1_owner;

CREATE FUNCTION outbox.heartbeat(relay uuid, lease interval, is_able boolean, its_report jsonb, wanted int4range, busy int4range) RETURNS json
    LANGUAGE plpgsql
    SET row_security TO 'off'
    AS $$
DECLARE
    peers uuid[];
BEGIN
    -- A renewal lost in a crash is only an expired lease, and is not worth a flush each second.
    SET LOCAL synchronous_commit = off;
    INSERT INTO outbox.relays (id, seen_at, expires_at, able, report)
    VALUES (relay, now(), now() + lease, is_able, its_report)
    ON CONFLICT (id) DO UPDATE
    SET seen_at = excluded.seen_at, expires_at = excluded.expires_at, able = excluded.able, report = excluded.report;

    UPDATE outbox.lanes SET owner = CASE WHEN lane <@ wanted THEN relay END
    WHERE lane IN (
        SELECT lane FROM outbox.lanes
        WHERE CASE WHEN owner = relay THEN NOT (lane <@ wanted OR lane <@ busy)
              ELSE lane <@ wanted AND (owner IS NULL OR owner NOT IN (SELECT id FROM outbox.relays WHERE expires_at > now()))
              END
        FOR UPDATE SKIP LOCKED);

    peers := ARRAY(SELECT id FROM outbox.relays WHERE able AND expires_at > now() ORDER BY id);
    RETURN json_build_object(
        'rank', array_position(peers, relay) - 1, 'peers', cardinality(peers), 'owned', outbox.lanes_of(relay),
        'now', clock_timestamp());
END
$$;

ALTER FUNCTION outbox.heartbeat(relay uuid, lease interval, is_able boolean, its_report jsonb, wanted int4range, busy int4range) OWNER TO format1_owner;

CREATE FUNCTION outbox.horizon() RETURNS json
    LANGUAGE plpgsql
    AS $$
DECLARE
    last_seq bigint := coalesce(pg_sequence_last_value('outbox.events_seq_seq'), 0);
    next_xid bigint := pg_snapshot_xmax(pg_current_snapshot())::text;
BEGIN
    RETURN json_build_object(
        'last_seq', last_seq,
        -- After either changes, the sequence may have gone back.
        'epoch', concat(pg_postmaster_start_time(), ' ', pg_relation_filenode('outbox.events_seq_seq')),
        'writers', (
            SELECT coalesce(json_object_agg(virtualtransaction, xid), '{}')
            FROM (
                -- The oldest of a transaction's IDs is its own, widened here to 64 bits; the rest are savepoints.
                SELECT virtualtransaction,
                       min(next_xid + 2147483648 - ((next_xid + 2147483648 - transactionid::text::bigint) & 4294967295))
                           FILTER (WHERE mode = 'ExclusiveLock' AND granted) AS xid
                FROM pg_locks GROUP BY virtualtransaction
                HAVING bool_or(relation = 'outbox.events'::regclass AND mode = 'RowExclusiveLock'
                               AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
            ) writers));
END
$$;

ALTER FUNCTION outbox.horizon() OWNER TO format1_owner;

CREATE FUNCTION outbox.job(e outbox.events_pending) RETURNS TABLE(seq bigint, id uuid, aggregate_key bigint, size integer, event_type text, aggregate_type text, aggregate_id text, schema_version integer, content_type text, created_at bytea, deliver_at bytea, headers jsonb, payload json, payload_bytes bytea, too_large text, only_to text, not_to text)
    LANGUAGE sql STABLE
    AS $$
    SELECT e.seq, e.id, e.aggregate_key, e.size,
           CASE WHEN e.too_large IS NULL THEN e.event_type ELSE left(e.event_type, 255) END,
           CASE WHEN e.too_large IS NULL THEN e.aggregate_type ELSE left(e.aggregate_type, 255) END,
           CASE WHEN e.too_large IS NULL THEN e.aggregate_id ELSE '' END,
           e.schema_version, CASE WHEN e.too_large IS NULL THEN e.content_type END,
           timestamptz_send(e.created_at), timestamptz_send(e.deliver_at),
           CASE WHEN e.too_large IS NULL THEN e.headers END, CASE WHEN e.too_large IS NULL THEN e.payload END,
           CASE WHEN e.too_large IS NULL THEN e.payload_bytes END,
           e.too_large, e.only_to, array_to_string(e.not_to, ',')
$$;

ALTER FUNCTION outbox.job(e outbox.events_pending) OWNER TO format1_owner;

CREATE FUNCTION outbox.json_or_null(value text) RETURNS json
    LANGUAGE plpgsql STRICT
    AS $$
BEGIN
    RETURN value::json;
EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
    RETURN NULL;
END
$$;

ALTER FUNCTION outbox.json_or_null(value text) OWNER TO format1_owner;

CREATE FUNCTION outbox.lane_of(key bigint) RETURNS integer
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN ((key >> 58) + 32);

ALTER FUNCTION outbox.lane_of(key bigint) OWNER TO format1_owner;

CREATE FUNCTION outbox.lanes_of(relay uuid) RETURNS integer[]
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    RETURN ARRAY(
        SELECT l.lane FROM outbox.lanes l JOIN outbox.relays r ON r.id = l.owner
        WHERE r.id = relay AND r.expires_at > now() ORDER BY l.lane);
END
$$;

ALTER FUNCTION outbox.lanes_of(relay uuid) OWNER TO format1_owner;

CREATE FUNCTION outbox.leave(relay uuid) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    DELETE FROM outbox.relays WHERE id = relay;
    UPDATE outbox.lanes SET owner = NULL WHERE owner = relay;
END
$$;

ALTER FUNCTION outbox.leave(relay uuid) OWNER TO format1_owner;

CREATE FUNCTION outbox.lock_adopted(source regclass, max_pause_ms integer) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    adopted boolean := EXISTS (SELECT FROM pg_trigger WHERE tgrelid = source AND tgname = 'outboxd_forward');
BEGIN
    IF NOT outbox.pause_writers(source, CASE WHEN adopted THEN 'ACCESS EXCLUSIVE' ELSE 'SHARE ROW EXCLUSIVE' END,
                                max_pause_ms, 20) THEN
        RAISE 'open transactions keep % locked; try again when they have ended, or raise --max-pause', source;
    END IF;
END
$$;

ALTER FUNCTION outbox.lock_adopted(source regclass, max_pause_ms integer) OWNER TO format1_owner;

CREATE TABLE outbox.deliveries (
    line bigint NOT NULL,
    seq bigint NOT NULL,
    next_try_at timestamp with time zone DEFAULT now() NOT NULL,
    event_id uuid NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    destination text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL COLLATE pg_catalog."C",
    owner text,
    reason text
)
WITH (autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_cost_delay='0');

ALTER TABLE outbox.deliveries OWNER TO format1_owner;

CREATE FUNCTION outbox.lock_deliveries() RETURNS void
    LANGUAGE sql
    RETURN pg_advisory_xact_lock(('outbox.deliveries'::regclass)::integer, 0);

ALTER FUNCTION outbox.lock_deliveries() OWNER TO format1_owner;

CREATE FUNCTION outbox.mark(places tid[], ids bytea, seqs int8multirange, parked boolean, acked text[], reason text, keep boolean) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET row_security TO 'off'
    AS $$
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

ALTER FUNCTION outbox.mark(places tid[], ids bytea, seqs int8multirange, parked boolean, acked text[], reason text, keep boolean) OWNER TO format1_owner;

CREATE FUNCTION outbox.pause_writers(source regclass, mode text, max_pause_ms integer, tries integer) RETURNS boolean
    LANGUAGE plpgsql
    SET lock_timeout TO '0'
    AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'an older snapshot would miss rows: adopt a table at the isolation level READ COMMITTED';
    END IF;
    FOR try IN 1..tries LOOP
        BEGIN
            -- This one blocks no writer, and waits long enough for autovacuum to give way.
            SET LOCAL lock_timeout = '3s';
            EXECUTE format('LOCK %s IN SHARE UPDATE EXCLUSIVE MODE', source);
            PERFORM set_config('lock_timeout', greatest(max_pause_ms, 1)::text, true);
            EXECUTE format('LOCK %s IN %s MODE', source, mode);
            RETURN true;
        EXCEPTION WHEN lock_not_available THEN
            PERFORM pg_sleep(1) WHERE try < tries;
        END;
    END LOOP;
    RETURN false;
END
$$;

ALTER FUNCTION outbox.pause_writers(source regclass, mode text, max_pause_ms integer, tries integer) OWNER TO format1_owner;

CREATE FUNCTION outbox.prepare_event() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    NEW.aggregate_key := outbox.aggregate_key(NEW.aggregate_type, NEW.aggregate_id);
    -- Each function and operator is looked up anew in every transaction, and a test for NULL is not.
    NEW.size := octet_length(concat(NEW.payload, NEW.event_type, NEW.aggregate_type, NEW.aggregate_id));
    IF NEW.size <= 65536
        AND (NEW.id, NEW.created_at, NEW.schema_version, NEW.attempts, NEW.event_type, NEW.aggregate_key) IS NOT NULL
        AND (NEW.headers, NEW.payload_bytes, NEW.content_type, NEW.deliver_at, NEW.too_large) IS NULL
    THEN
        RETURN NEW;
    END IF;
    RETURN outbox.examine_event(NEW);
END
$$;

ALTER FUNCTION outbox.prepare_event() OWNER TO format1_owner;

CREATE FUNCTION outbox.purge(age interval, since timestamp with time zone, max_rows integer) RETURNS json
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET row_security TO 'off'
    AS $$
DECLARE
    result json;
BEGIN
    PERFORM pg_advisory_xact_lock('outbox.events_history'::regclass::integer, 0);
    WITH purged AS (
        DELETE FROM outbox.events_history WHERE ctid = ANY (ARRAY(
            -- Large events make a batch shorter, because each is many rows of TOAST.
            SELECT ctid FROM (
                SELECT ctid, size, sum(size) OVER (ORDER BY coalesce(processed_at, created_at) ROWS UNBOUNDED PRECEDING) AS bytes
                FROM outbox.events_history
                WHERE coalesce(processed_at, created_at) BETWEEN since AND now() - age
                ORDER BY coalesce(processed_at, created_at) LIMIT max_rows
            ) oldest WHERE bytes - size < 67108864))
        RETURNING coalesce(processed_at, created_at) AS finished_at
    )
    SELECT json_build_object('deleted', count(*), 'through', max(finished_at)) INTO result FROM purged;
    RETURN result;
END
$$;

ALTER FUNCTION outbox.purge(age interval, since timestamp with time zone, max_rows integer) OWNER TO format1_owner;

CREATE FUNCTION outbox.read_parked(low bigint, high bigint, floor bigint, at_destination text, on_topic text, skip bigint[], max_rows integer, max_bytes bigint) RETURNS SETOF void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_memoize TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET row_security TO 'off'
    AS $$
DECLARE
    jobs refcursor := 'jobs';
    lines bigint[];
    orphaned bigint[];
BEGIN
    SELECT array_agg(h.line),
           array_agg(h.line) FILTER (WHERE (SELECT e.seq FROM outbox.events_pending e WHERE e.id = h.event_id) IS DISTINCT FROM h.seq)
    INTO lines, orphaned
    FROM (
        SELECT * FROM outbox.holds h
        WHERE h.destination = at_destination COLLATE "C" AND h.topic = on_topic COLLATE "C" AND h.line BETWEEN low AND high
          AND h.next_try_at < 'infinity' AND h.next_try_at <= now() AND h.line NOT IN (SELECT unnest(skip))
          AND (h.seq < (SELECT outbox.first_ready(low, high, floor)))
        ORDER BY h.next_try_at LIMIT greatest(max_rows / 8, 1)
    ) h;
    IF orphaned IS NOT NULL THEN
        PERFORM outbox.repair(orphaned);
        -- That took the lock on deliveries, which a frozen relay would keep by not reading a large answer.
        OPEN jobs NO SCROLL FOR SELECT WHERE false;
        RETURN;
    END IF;

    OPEN jobs NO SCROLL FOR
    SELECT tidsend(e.ctid), job.*, d.line, d.attempts, d.topic
    FROM (
        SELECT d.line, d.seq, d.attempts, d.topic, e.ctid AS place,
               sum(e.size) OVER (ORDER BY d.seq ROWS UNBOUNDED PRECEDING) - e.size AS bytes_before
        FROM unnest(lines) l (line),
        LATERAL (
            SELECT d.line, d.seq, d.event_id, d.attempts, d.topic,
                   bool_and(d.next_try_at <= now()) OVER (ORDER BY d.seq ROWS UNBOUNDED PRECEDING) AS due
            FROM outbox.deliveries d WHERE d.line = l.line AND d.destination = at_destination COLLATE "C"
            ORDER BY d.seq LIMIT max_rows / cardinality(lines)
        ) d,
        LATERAL (SELECT e.ctid, e.size FROM outbox.events_pending e WHERE e.id = d.event_id AND e.seq = d.seq LIMIT 1) e
        -- Events are parked in any order, so an earlier one of the same aggregate may still be on the fast path.
        WHERE d.due AND d.seq < (SELECT outbox.first_ready(low, high, floor))
    ) d, outbox.events_pending e, outbox.job(e) job
    WHERE d.bytes_before < max_bytes AND e.ctid = d.place
    ORDER BY d.seq;
END
$$;

ALTER FUNCTION outbox.read_parked(low bigint, high bigint, floor bigint, at_destination text, on_topic text, skip bigint[], max_rows integer, max_bytes bigint) OWNER TO format1_owner;

CREATE FUNCTION outbox.read_ready(low bigint, high bigint, after bigint, skip int8multirange, max_rows integer, max_bytes bigint) RETURNS SETOF void
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET row_security TO 'off'
    AS $$
DECLARE
    jobs refcursor := 'jobs';
    first_seq bigint;
    last_seq bigint;
    bytes bigint;
BEGIN
    SELECT min(e.seq), max(e.seq), sum(e.size) INTO first_seq, last_seq, bytes
    FROM (
        SELECT e.seq, e.size FROM outbox.events_pending e
        WHERE e.stage = 'ready' AND e.status = 'PENDING' AND e.seq > after AND e.aggregate_key BETWEEN low AND high
          AND (e.seq >= upper(skip) OR NOT e.seq <@ skip)
        ORDER BY e.seq LIMIT max_rows
    ) e;
    -- Most polls find nothing, and this is much cheaper to start than the plan below.
    IF first_seq IS NULL THEN
        OPEN jobs NO SCROLL FOR SELECT WHERE false;
        RETURN;
    END IF;
    IF bytes > max_bytes THEN
        SELECT e.seq INTO last_seq
        FROM (
            SELECT e.seq, sum(e.size) OVER (ORDER BY e.seq ROWS UNBOUNDED PRECEDING) AS total
            FROM outbox.events_pending e
            WHERE e.stage = 'ready' AND e.status = 'PENDING' AND e.seq >= first_seq AND e.aggregate_key BETWEEN low AND high
              AND NOT e.seq <@ skip
        ) e
        WHERE e.total >= max_bytes LIMIT 1;
    END IF;

    OPEN jobs NO SCROLL FOR
    SELECT tidsend(e.ctid), job.*,
           -- In the same snapshot as the events, and never cached: anyone may change a hold at any moment.
           CASE WHEN (SELECT true FROM outbox.holds h WHERE h.line BETWEEN low AND high ORDER BY h.line LIMIT 1) THEN
               (SELECT string_agg(h.destination COLLATE "default", ',') FROM outbox.holds h WHERE h.line = e.aggregate_key AND h.seq < e.seq)
           END
    FROM outbox.events_pending e, outbox.job(e) job
    WHERE e.stage = 'ready' AND e.status = 'PENDING' AND e.seq BETWEEN first_seq AND last_seq
      AND e.aggregate_key BETWEEN low AND high AND (e.seq >= upper(skip) OR NOT e.seq <@ skip)
    ORDER BY e.seq LIMIT max_rows;
END
$$;

ALTER FUNCTION outbox.read_ready(low bigint, high bigint, after bigint, skip int8multirange, max_rows integer, max_bytes bigint) OWNER TO format1_owner;

CREATE FUNCTION outbox.release_delayed(max_rows integer) RETURNS integer
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET row_security TO 'off'
    AS $$
DECLARE
    due uuid;
    released integer := 0;
BEGIN
    FOR due IN
        SELECT id FROM outbox.events_pending WHERE stage = 'delayed' AND deliver_at <= now()
        ORDER BY deliver_at, seq LIMIT max_rows FOR UPDATE SKIP LOCKED
    LOOP
        UPDATE outbox.events SET seq = DEFAULT, stage = 'ready' WHERE id = due AND status IN ('PENDING', 'DEAD');
        released := released + 1;
    END LOOP;
    RETURN released;
END
$$;

ALTER FUNCTION outbox.release_delayed(max_rows integer) OWNER TO format1_owner;

CREATE FUNCTION outbox.repair(lines bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_nestloop TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET row_security TO 'off'
    AS $$
DECLARE
    outcomes outbox.outcome[];
BEGIN
    PERFORM outbox.lock_deliveries();
    -- The limit keeps the call short, and is shared out so that a long line hides no other's head. What is left
    -- heads its line next, and is repaired then.
    outcomes := ARRAY(
        SELECT (event_id, seq, line, destination, CASE WHEN status IS NULL THEN 'void' ELSE 'changed' END,
                NULL, NULL, NULL, NULL, NULL, NULL)::outbox.outcome
        FROM (
            SELECT d.*, (SELECT e.status FROM outbox.events_pending e WHERE e.id = d.event_id AND e.seq = d.seq) AS status
            FROM outbox.holds h, LATERAL (
                SELECT * FROM outbox.deliveries d WHERE d.line = h.line AND d.destination = h.destination
                ORDER BY d.seq LIMIT 1 + 10000 / cardinality(lines)
            ) d
            WHERE h.line = ANY (lines)
        ) d
        WHERE status IS NULL OR (status = 'PENDING' AND next_try_at = 'infinity'));

    UPDATE outbox.deliveries SET attempts = 0, reason = NULL, next_try_at = now()
    WHERE event_id = ANY (ARRAY(SELECT id FROM unnest(outcomes) WHERE kind = 'changed')) AND next_try_at = 'infinity';
    -- An event finished by hand can be set back to PENDING by hand, and must then find the fast path.
    UPDATE outbox.events_history SET stage = 'ready'
    WHERE id = ANY (ARRAY(SELECT id FROM unnest(outcomes) WHERE kind = 'void')) AND stage <> 'ready';
    PERFORM outbox.conclude(outcomes, true);
    -- A hold can also outlive the last delivery of its line, and would then stop every read of its topic.
    PERFORM outbox.update_holds(ARRAY(
        SELECT (event_id, seq, line, destination, 'changed', NULL, NULL, NULL, NULL, NULL, NULL)::outbox.outcome
        FROM outbox.holds WHERE line = ANY (lines)));
END
$$;

ALTER FUNCTION outbox.repair(lines bigint[]) OWNER TO format1_owner;

CREATE FUNCTION outbox.resend(ids uuid[], seqs bigint[], at_destination text) RETURNS uuid[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET row_security TO 'off'
    AS $$
DECLARE
    resent uuid[];
BEGIN
    WITH copies AS (
        -- deliver_at makes its lag count from now.
        INSERT INTO outbox.events (
            id, created_at, deliver_at, schema_version, event_type, aggregate_type, aggregate_id, content_type, headers,
            payload, payload_bytes, only_to, not_to)
        SELECT h.id, h.created_at, now(), h.schema_version, h.event_type, h.aggregate_type, h.aggregate_id, h.content_type,
               h.headers, h.payload, h.payload_bytes, at_destination,
               CASE WHEN h.status = 'DISCARDED' AND at_destination IS NULL THEN h.delivered_to END
        FROM (SELECT * FROM unnest(ids, seqs) wanted (id, seq) ORDER BY seq) wanted,
        LATERAL (SELECT * FROM outbox.events_history h WHERE h.id = wanted.id AND h.seq + 0 = wanted.seq LIMIT 1) h
        ON CONFLICT DO NOTHING
        RETURNING id
    )
    SELECT coalesce(array_agg(id), '{}') INTO resent FROM copies;
    RETURN resent;
END
$$;

ALTER FUNCTION outbox.resend(ids uuid[], seqs bigint[], at_destination text) OWNER TO format1_owner;

CREATE FUNCTION outbox.revive(ids uuid[], at_destination text) RETURNS uuid[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET row_security TO 'off'
    AS $$
DECLARE
    outcomes outbox.outcome[];
    unparked uuid[];
BEGIN
    PERFORM outbox.lock_deliveries();
    WITH revived AS (
        UPDATE outbox.deliveries SET attempts = 0, reason = NULL, next_try_at = now()
        WHERE event_id = ANY (ids) AND attempts > 0 AND (at_destination IS NULL OR destination = at_destination)
        RETURNING *
    )
    SELECT array_agg((event_id, seq, line, destination, 'changed', NULL, NULL, NULL, NULL, NULL, NULL)::outbox.outcome)
    INTO outcomes FROM revived;
    PERFORM outbox.conclude(outcomes, true);

    -- Events that were set to DEAD by hand have no failed delivery.
    WITH revived AS (
        UPDATE outbox.events_pending e SET status = 'PENDING', attempts = 0, last_error = NULL
        WHERE id = ANY (ids) AND status || '' = 'DEAD' AND at_destination IS NULL RETURNING id
    )
    SELECT array_agg(id) INTO unparked FROM revived;
    RETURN ARRAY(SELECT id FROM unnest(outcomes) UNION SELECT unnest(unparked));
END
$$;

ALTER FUNCTION outbox.revive(ids uuid[], at_destination text) OWNER TO format1_owner;

CREATE FUNCTION outbox.sample_pages(relation regclass, wanted integer) RETURNS TABLE(first_row tid, last_row tid, weight bigint)
    LANGUAGE plpgsql
    AS $$
DECLARE
    pages bigint := pg_relation_size(relation) / current_setting('block_size')::integer;
    step bigint := pages / wanted + 1;
BEGIN
    RETURN QUERY
    SELECT format('(%s,0)', page)::tid, format('(%s,65535)', page)::tid, step FROM generate_series(step / 2, pages - 1, step) page;
END
$$;

ALTER FUNCTION outbox.sample_pages(relation regclass, wanted integer) OWNER TO format1_owner;

CREATE FUNCTION outbox.settle(relay uuid, report json, keep boolean) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_nestloop TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET row_security TO 'off'
    AS $$
DECLARE
    outcomes outbox.outcome[] := ARRAY(SELECT o FROM json_populate_recordset(NULL::outbox.outcome, report) o);
    leased integer[];
BEGIN
    PERFORM outbox.lock_deliveries();
    leased := outbox.lanes_of(relay);

    -- Only whoever parks an event opens its deliveries: a latecomer would reopen those closed since.
    WITH openers AS (
        SELECT id, seq, array_agg(destination COLLATE "default") FILTER (WHERE kind = 'acked') AS acked, min(reason) AS reason
        FROM unnest(outcomes) WHERE opens GROUP BY id, seq
    ), parked AS (
        UPDATE outbox.events_pending e SET stage = 'parked', delivered_to = o.acked, last_error = o.reason, discard_reason = NULL
        FROM openers o
        WHERE e.id = ANY (ARRAY(SELECT id FROM openers)) AND (e.id, e.seq) = (o.id, o.seq)
          AND (e.stage <> 'parked' OR (SELECT true FROM outbox.deliveries d WHERE d.event_id = e.id AND d.destination = '' LIMIT 1))
        RETURNING e.id, e.seq
    )
    INSERT INTO outbox.deliveries (line, seq, event_id, destination, topic, owner, reason, next_try_at)
    SELECT o.line, o.seq, o.id, o.destination, o.topic, o.owner, o.reason,
           now() + CASE WHEN o.kind = 'waiting' THEN coalesce(o.delay_ms, 0) ELSE 0 END * interval '1 ms'
    FROM unnest(outcomes) o JOIN parked USING (id, seq)
    WHERE o.kind IN ('rejected', 'waiting')
    ON CONFLICT DO NOTHING;

    -- An acknowledgement always counts; a failure only under the current lease, and only against the attempt
    -- that the relay read.
    UPDATE outbox.deliveries d
    SET attempts = o.attempts + (o.kind = 'rejected')::integer, reason = o.reason, topic = o.topic, owner = o.owner,
        next_try_at = coalesce(now() + o.delay_ms * interval '1 ms', 'infinity')
    FROM unnest(outcomes) o
    WHERE d.event_id = ANY (ARRAY(SELECT id FROM unnest(outcomes) WHERE kind = 'rejected' OR (kind = 'waiting' AND opens IS NOT TRUE)))
      AND (d.event_id, d.seq, d.destination, d.attempts) = (o.id, o.seq, o.destination, o.attempts)
      AND (o.kind = 'rejected' OR (o.kind = 'waiting' AND o.opens IS NOT TRUE))
      AND d.next_try_at <> 'infinity' AND outbox.lane_of(o.line) = ANY (leased);

    PERFORM outbox.conclude(outcomes, keep);
END
$$;

ALTER FUNCTION outbox.settle(relay uuid, report json, keep boolean) OWNER TO format1_owner;

CREATE FUNCTION outbox.sweep(after bigint, max_rows integer) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET row_security TO 'off'
    AS $$
DECLARE
    edited bigint[];
    last_line bigint;
BEGIN
    DELETE FROM outbox.relays WHERE expires_at < now() - interval '1 minute';

    SELECT CASE WHEN count(*) = max_rows THEN max(h.line) END,
           array_agg(h.line) FILTER (WHERE (
               SELECT e.status FROM outbox.events_pending e WHERE e.id = h.event_id AND e.seq = h.seq) IS DISTINCT FROM 'DEAD')
    INTO last_line, edited
    FROM (SELECT * FROM outbox.holds WHERE next_try_at = 'infinity' AND line >= after ORDER BY line LIMIT max_rows) h;
    IF edited IS NOT NULL THEN
        PERFORM outbox.repair(edited);
    END IF;
    RETURN last_line;
END
$$;

ALTER FUNCTION outbox.sweep(after bigint, max_rows integer) OWNER TO format1_owner;

CREATE FUNCTION outbox.take_turn(aggregate_type text, aggregate_id text) RETURNS void
    LANGUAGE sql
    RETURN pg_advisory_xact_lock(outbox.aggregate_key(aggregate_type, aggregate_id));

ALTER FUNCTION outbox.take_turn(aggregate_type text, aggregate_id text) OWNER TO format1_owner;

CREATE FUNCTION outbox.update_holds(outcomes outbox.outcome[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_nestloop TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    WITH heads AS MATERIALIZED (
        SELECT touched.*, head.*
        FROM (SELECT DISTINCT line, destination FROM unnest(outcomes)) touched
        LEFT JOIN LATERAL (
            SELECT d.seq, d.next_try_at, d.event_id, d.topic FROM outbox.deliveries d
            WHERE d.line = touched.line AND d.destination = touched.destination ORDER BY d.seq LIMIT 1
        ) head ON true
    ), emptied AS (
        DELETE FROM outbox.holds h USING heads
        WHERE h.line = ANY (ARRAY(SELECT line FROM heads WHERE seq IS NULL))
          AND (h.line, h.destination) = (heads.line, heads.destination) AND heads.seq IS NULL
    )
    INSERT INTO outbox.holds AS h (line, destination, seq, next_try_at, event_id, topic)
    SELECT * FROM heads WHERE seq IS NOT NULL
    ON CONFLICT (line, destination) DO UPDATE
    SET (seq, next_try_at, event_id, topic) = (excluded.seq, excluded.next_try_at, excluded.event_id, excluded.topic)
    WHERE (h.seq, h.next_try_at, h.event_id, h.topic) <> (excluded.seq, excluded.next_try_at, excluded.event_id, excluded.topic);
END
$$;

ALTER FUNCTION outbox.update_holds(outcomes outbox.outcome[]) OWNER TO format1_owner;

CREATE TABLE inbox.claims (
    consumer text NOT NULL COLLATE pg_catalog."C",
    event_id text NOT NULL COLLATE pg_catalog."C",
    claimed_at timestamp with time zone DEFAULT now() NOT NULL
);

ALTER TABLE inbox.claims OWNER TO format1_owner;

CREATE TABLE inbox.effects (
    idempotency_key uuid NOT NULL,
    consumer text NOT NULL,
    event_id text NOT NULL,
    name text NOT NULL,
    status text NOT NULL,
    attempt integer NOT NULL,
    deadline timestamp with time zone NOT NULL,
    result text,
    reason text,
    updated_at timestamp with time zone DEFAULT now() NOT NULL,
    CONSTRAINT effects_status_check CHECK ((status = ANY (ARRAY['STARTED'::text, 'UNCERTAIN'::text, 'DONE'::text, 'NOT_DONE'::text])))
);

ALTER TABLE inbox.effects OWNER TO format1_owner;

CREATE TABLE inbox.failures (
    consumer text NOT NULL COLLATE pg_catalog."C",
    event_id text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL,
    aggregate_type text,
    aggregate_id text,
    headers json NOT NULL,
    payload bytea,
    attempts integer DEFAULT 0 NOT NULL,
    reason text,
    owner text,
    stored_at timestamp with time zone DEFAULT now() NOT NULL,
    retry_at timestamp with time zone,
    leased_until timestamp with time zone,
    hold_key uuid NOT NULL,
    "position" bigint NOT NULL,
    CONSTRAINT failures_check CHECK (((retry_at IS NOT NULL) = (status = 'RETRYING'::text))),
    CONSTRAINT failures_status_check CHECK ((status = ANY (ARRAY['HELD'::text, 'RETRYING'::text, 'DEAD'::text])))
);

ALTER TABLE inbox.failures OWNER TO format1_owner;

ALTER TABLE inbox.failures ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME inbox.failures_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE UNLOGGED TABLE inbox.locks (
    key uuid NOT NULL,
    locked_at timestamp with time zone DEFAULT now() NOT NULL
)
WITH (fillfactor='70');

ALTER TABLE inbox.locks OWNER TO format1_owner;

CREATE TABLE inbox.migrations (
    version integer NOT NULL,
    name text NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);

ALTER TABLE inbox.migrations OWNER TO format1_owner;

CREATE VIEW inbox.uncertain_effects AS
 SELECT effects.idempotency_key,
    effects.consumer,
    effects.event_id,
    effects.name,
    effects.attempt,
    effects.updated_at,
    COALESCE(effects.reason, 'the caller stopped before it recorded an outcome'::text) AS reason
   FROM inbox.effects
  WHERE ((effects.status = 'UNCERTAIN'::text) OR ((effects.status = 'STARTED'::text) AND (effects.deadline <= now())));

ALTER TABLE inbox.uncertain_effects OWNER TO format1_owner;

CREATE TABLE outbox.actions (
    id bigint NOT NULL,
    action text NOT NULL,
    actor text NOT NULL,
    role text DEFAULT SESSION_USER NOT NULL,
    note text,
    filter jsonb NOT NULL,
    started_at timestamp with time zone DEFAULT now() NOT NULL,
    finished_at timestamp with time zone,
    changed bigint DEFAULT 0 NOT NULL
);

ALTER TABLE outbox.actions OWNER TO format1_owner;

ALTER TABLE outbox.actions ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME outbox.actions_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE outbox.adoption_queue (
    name text NOT NULL,
    place bigint NOT NULL,
    event outbox.adopted_row
);

ALTER TABLE outbox.adoption_queue OWNER TO format1_owner;

ALTER TABLE outbox.adoption_queue ALTER COLUMN place ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME outbox.adoption_queue_place_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE outbox.adoptions (
    name text NOT NULL,
    source regclass NOT NULL,
    stage text NOT NULL,
    undelivered text
);

ALTER TABLE outbox.adoptions OWNER TO format1_owner;

CREATE TABLE outbox.events_history (
    id uuid DEFAULT outbox.new_id() NOT NULL,
    seq bigint NOT NULL,
    aggregate_key bigint DEFAULT 0 NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    processed_at timestamp with time zone,
    deliver_at timestamp with time zone,
    schema_version integer DEFAULT 1 NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    size integer DEFAULT 0 NOT NULL,
    status text DEFAULT 'PENDING'::text NOT NULL,
    stage text DEFAULT 'ready'::text NOT NULL,
    event_type text NOT NULL,
    aggregate_type text NOT NULL,
    aggregate_id text NOT NULL,
    content_type text,
    headers jsonb,
    payload json,
    payload_bytes bytea,
    last_error text,
    delivered_to text[],
    too_large text,
    discard_reason text,
    only_to text,
    not_to text[]
)
WITH (autovacuum_vacuum_scale_factor='0.05');
ALTER TABLE ONLY outbox.events_history ALTER COLUMN id SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN seq SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN aggregate_key SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN created_at SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN processed_at SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN deliver_at SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN schema_version SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN attempts SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN size SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN status SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN stage SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN event_type SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN aggregate_type SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN aggregate_id SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN content_type SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN headers SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN payload SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN payload SET COMPRESSION lz4;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN payload_bytes SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN payload_bytes SET COMPRESSION lz4;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN last_error SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN delivered_to SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN too_large SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN discard_reason SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN only_to SET STATISTICS 10;
ALTER TABLE ONLY outbox.events_history ALTER COLUMN not_to SET STATISTICS 10;

ALTER TABLE outbox.events_history OWNER TO format1_owner;

ALTER TABLE outbox.events ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME outbox.events_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE outbox.holds (
    line bigint NOT NULL,
    seq bigint NOT NULL,
    next_try_at timestamp with time zone NOT NULL,
    event_id uuid NOT NULL,
    destination text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_cost_delay='0');

ALTER TABLE outbox.holds OWNER TO format1_owner;

CREATE TABLE outbox.lanes (
    lane integer NOT NULL,
    owner uuid
);

ALTER TABLE outbox.lanes OWNER TO format1_owner;

CREATE TABLE outbox.migrations (
    version integer NOT NULL,
    name text NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);

ALTER TABLE outbox.migrations OWNER TO format1_owner;

CREATE TABLE outbox.relays (
    id uuid NOT NULL,
    started_at timestamp with time zone DEFAULT now() NOT NULL,
    seen_at timestamp with time zone NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    able boolean NOT NULL,
    report jsonb NOT NULL
);

ALTER TABLE outbox.relays OWNER TO format1_owner;

CREATE TABLE public.legacy_outbox (
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    aggregatetype text NOT NULL,
    aggregateid text NOT NULL,
    type text NOT NULL,
    payload jsonb
);

ALTER TABLE public.legacy_outbox OWNER TO format1_owner;

ALTER TABLE ONLY outbox.events ATTACH PARTITION outbox.events_history FOR VALUES IN ('PROCESSED', 'DISCARDED');

ALTER TABLE ONLY outbox.events ATTACH PARTITION outbox.events_pending FOR VALUES IN ('PENDING', 'DEAD');

COPY inbox.claims (consumer, event_id, claimed_at) FROM stdin;
billing	claimed	2027-01-04 19:28:11.062156+00
\.

COPY inbox.effects (idempotency_key, consumer, event_id, name, status, attempt, deadline, result, reason, updated_at) FROM stdin;
\.

COPY inbox.failures (consumer, event_id, status, aggregate_type, aggregate_id, headers, payload, attempts, reason, owner, stored_at, retry_at, leased_until, hold_key, "position") FROM stdin;
billing	failed	RETRYING	order	1	{}	\\x7b7d	1	no stock	\N	2027-01-04 19:28:11.084958+00	2027-01-04 19:28:13.087753+00	\N	cdfd6ebb-15fa-aa7d-b886-3feac6cb9b3f	1
billing	behind	HELD	order	1	{}	\\x7b7d	0	\N	\N	2027-01-04 19:28:11.116887+00	\N	\N	cdfd6ebb-15fa-aa7d-b886-3feac6cb9b3f	2
\.

COPY inbox.locks (key, locked_at) FROM stdin;
cdfd6ebb-15fa-aa7d-b886-3feac6cb9b3f	2027-01-04 19:28:11.116887+00
\.

COPY inbox.migrations (version, name, applied_at) FROM stdin;
1	inbox/0001_claims.sql	2027-01-04 19:28:10.48511+00
2	inbox/0002_failures.sql	2027-01-04 19:28:10.48511+00
3	inbox/0003_effects.sql	2027-01-04 19:28:10.48511+00
4	inbox/0004_purge.sql	2027-01-04 19:28:10.48511+00
\.

COPY outbox.actions (id, action, actor, role, note, filter, started_at, finished_at, changed) FROM stdin;
1	discard	unknown@vm	format1_owner	\N	{"aggregate_id": "gone"}	2027-01-04 19:28:21.112536+00	2027-01-04 19:28:21.124154+00	1
2	replay	unknown@vm	format1_owner	\N	{"status": "PROCESSED", "aggregate_id": "resent"}	2027-01-04 19:28:21.340232+00	2027-01-04 19:28:21.368256+00	1
\.

COPY outbox.adoption_queue (name, place, event) FROM stdin;
\.

COPY outbox.adoptions (name, source, stage, undelivered) FROM stdin;
public.legacy_outbox	public.legacy_outbox	forwarding	\N
\.

COPY outbox.deliveries (line, seq, next_try_at, event_id, attempts, destination, topic, owner, reason) FROM stdin;
-8381056788536670409	3	infinity	01a2e22c-6fd2-72d9-9f99-5c67fac4503d	2	main	outbox.format1	\N	main: its created_at is not a date that RFC 3339 can write; correct it and replay it
-8381056788536670409	4	2027-01-04 19:28:13.247731+00	01a2e22c-716b-7ee1-8cf7-84d57cce58d8	0	main	outbox.format1	\N	\N
6341068275337658373	5	infinity	01a2e22c-728b-71cb-80de-d8843d17d30b	2			\N	no route matches the event type `stray.found`; add one, with `to = []` to drop it
4995100837229963924	6	2027-01-04 19:28:13.758822+00	01a2e22c-737b-777d-bdce-ff025164893e	0	away	outbox.format1	\N	away: cannot connect to Redis at 127.0.0.1:14858: Connection refused (os error 111); check the URL, its login and the server
4995100837229963924	7	2027-01-04 19:28:14.246749+00	01a2e22c-7523-7d92-95fa-6bd015d8ab00	0	away	outbox.format1	\N	\N
\.

COPY outbox.events_history (id, seq, aggregate_key, created_at, processed_at, deliver_at, schema_version, attempts, size, status, stage, event_type, aggregate_type, aggregate_id, content_type, headers, payload, payload_bytes, last_error, delivered_to, too_large, discard_reason, only_to, not_to) FROM stdin;
01a2e22c-6cab-71cf-aecd-b0312fec421c	1	-1365407404964653837	2027-01-04 19:28:11.946219+00	2027-01-04 19:28:12.051905+00	\N	1	0	37	PROCESSED	ready	order.placed	format1	finished	\N	\N	"finished"	\N	\N	{main}	\N	\N	\N	\N
01a2e22c-6e81-796c-baa7-459a26ae9780	2	-7152639869705111087	2027-01-04 19:28:12.416528+00	2027-01-04 19:28:12.545+00	\N	1	0	33	PROCESSED	ready	order.placed	format1	resent	\N	\N	"resent"	\N	\N	{main}	\N	\N	\N	\N
01a2e22c-7845-7ab8-bf01-fbbddb851cf8	9	5963629677341689484	2027-01-04 19:28:14.916614+00	2027-01-04 19:28:21.12351+00	2999-01-01 00:00:00+00	1	0	59	DISCARDED	ready	order.placed	format1	gone	\N	\N	"discarded"	\N	discarded by unknown@vm in action 1	\N	\N	\N	\N	\N
\.

COPY outbox.events_pending (id, seq, aggregate_key, created_at, processed_at, deliver_at, schema_version, attempts, size, status, stage, event_type, aggregate_type, aggregate_id, content_type, headers, payload, payload_bytes, last_error, delivered_to, too_large, discard_reason, only_to, not_to) FROM stdin;
01a2e22c-6fd2-72d9-9f99-5c67fac4503d	3	-8381056788536670409	infinity	\N	\N	1	2	29	DEAD	parked	order.placed	format1	dead	\N	\N	"dead"	\N	main: its created_at is not a date that RFC 3339 can write; correct it and replay it	\N	\N	\N	\N	\N
01a2e22c-716b-7ee1-8cf7-84d57cce58d8	4	-8381056788536670409	2027-01-04 19:28:13.162867+00	\N	\N	1	0	27	PENDING	parked	order.paid	format1	dead	\N	\N	"held"	\N	\N	\N	\N	\N	\N	\N
01a2e22c-728b-71cb-80de-d8843d17d30b	5	6444458528419736772	2027-01-04 19:28:13.450175+00	\N	\N	1	2	33	DEAD	parked	stray.found	format1	stray	\N	\N	"unrouted"	\N	no route matches the event type `stray.found`; add one, with `to = []` to drop it	\N	\N	\N	\N	\N
01a2e22c-737b-777d-bdce-ff025164893e	6	4995100837229963924	2027-01-04 19:28:13.690521+00	\N	\N	1	0	24	PENDING	parked	fan.out	format1	fan	\N	\N	"fan-1"	\N	away: cannot connect to Redis at 127.0.0.1:14858: Connection refused (os error 111); check the URL, its login and the server	{main}	\N	\N	\N	\N
01a2e22c-7523-7d92-95fa-6bd015d8ab00	7	4995100837229963924	2027-01-04 19:28:14.114898+00	\N	\N	1	0	24	PENDING	parked	fan.out	format1	fan	\N	\N	"fan-2"	\N	\N	{main}	\N	\N	\N	\N
01a2e22c-76d6-7636-acb0-cee5c868168c	8	-2849378950964532646	2027-01-04 19:28:14.547472+00	\N	2999-01-01 00:00:00+00	1	0	45	PENDING	delayed	order.due	format1	delayed	\N	\N	"delayed"	\N	\N	\N	\N	\N	\N	\N
01a2e22c-6e81-796c-baa7-459a26ae9780	10	-7152639869705111087	2027-01-04 19:28:12.416528+00	\N	2027-01-04 19:28:21.367477+00	1	0	56	PENDING	ready	order.placed	format1	resent	\N	\N	"resent"	\N	\N	\N	\N	\N	\N	\N
01a2e22c-9309-77c3-98f4-c1f9dbac030e	11	-7221102317898279904	2027-01-04 19:28:21.768481+00	\N	\N	1	0	37	PENDING	ready	order.placed	format1	waiting	\N	\N	"waiting-1"	\N	\N	\N	\N	\N	\N	\N
01a2e22c-9439-7954-b7a3-448769bf15ab	12	-7221102317898279904	2027-01-04 19:28:22.072577+00	\N	\N	1	0	35	PENDING	ready	order.paid	format1	waiting	\N	\N	"waiting-2"	\N	\N	\N	\N	\N	\N	\N
61b75840-0333-49c4-9988-fa9e42c7f194	13	65698824402702312	2027-01-04 19:28:22.305673+00	\N	\N	1	0	35	PENDING	ready	order.placed	format1	adopted	\N	\N	"adopted"	\N	\N	\N	\N	\N	\N	\N
\.

COPY outbox.holds (line, seq, next_try_at, event_id, destination, topic) FROM stdin;
-8381056788536670409	3	infinity	01a2e22c-6fd2-72d9-9f99-5c67fac4503d	main	outbox.format1
6341068275337658373	5	infinity	01a2e22c-728b-71cb-80de-d8843d17d30b		
4995100837229963924	6	2027-01-04 19:28:13.758822+00	01a2e22c-737b-777d-bdce-ff025164893e	away	outbox.format1
\.

COPY outbox.lanes (lane, owner) FROM stdin;
0	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
1	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
2	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
3	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
4	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
5	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
6	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
7	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
8	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
9	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
10	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
11	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
12	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
13	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
14	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
15	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
16	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
17	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
18	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
19	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
20	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
21	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
22	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
23	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
24	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
25	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
26	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
27	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
28	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
29	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
30	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
31	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
32	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
33	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
34	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
35	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
36	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
37	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
38	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
39	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
40	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
41	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
42	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
43	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
44	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
45	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
46	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
47	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
48	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
49	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
50	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
51	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
52	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
53	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
54	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
55	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
56	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
57	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
58	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
59	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
60	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
61	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
62	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
63	01a2e22c-6ba8-77ce-8a0a-0e50cfd24711
\.

COPY outbox.migrations (version, name, applied_at) FROM stdin;
1	0001_events.sql	2027-01-04 19:28:09.809081+00
2	0002_lanes.sql	2027-01-04 19:28:09.809081+00
3	0003_deliveries.sql	2027-01-04 19:28:09.809081+00
4	0004_reading.sql	2027-01-04 19:28:09.809081+00
5	0005_chores.sql	2027-01-04 19:28:09.809081+00
6	0006_recovery.sql	2027-01-04 19:28:09.809081+00
7	0007_operating.sql	2027-01-04 19:28:09.809081+00
8	0008_adoption.sql	2027-01-04 19:28:09.809081+00
\.

COPY outbox.relays (id, started_at, seen_at, expires_at, able, report) FROM stdin;
01a2e22c-6ba8-77ce-8a0a-0e50cfd24711	2027-01-04 19:28:11.758062+00	2027-01-04 19:28:20.606184+00	2027-01-04 19:28:27.606184+00	t	{"name": "relay-0:1", "routes": "42cfe77bc15d9da1", "version": "0.1.0", "in_flight": 0, "destinations": {"away": {"down": "cannot connect to Redis at 127.0.0.1:14858: Connection refused (os error 111); check the URL, its login and the server", "kind": "redis", "unavailable_topics": {}}, "main": {"down": null, "kind": "redis", "unavailable_topics": {}}}, "retention_seconds": 3153600000}
\.

COPY public.legacy_outbox (id, aggregatetype, aggregateid, type, payload) FROM stdin;
61b75840-0333-49c4-9988-fa9e42c7f194	format1	adopted	order.placed	"adopted"
\.

SELECT pg_catalog.setval('inbox.failures_position_seq', 2, true);

SELECT pg_catalog.setval('outbox.actions_id_seq', 2, true);

SELECT pg_catalog.setval('outbox.adoption_queue_place_seq', 1, false);

SELECT pg_catalog.setval('outbox.events_seq_seq', 13, true);

ALTER TABLE ONLY inbox.claims
    ADD CONSTRAINT claims_pkey PRIMARY KEY (consumer, event_id);

ALTER TABLE ONLY inbox.effects
    ADD CONSTRAINT effects_pkey PRIMARY KEY (idempotency_key);

ALTER TABLE ONLY inbox.failures
    ADD CONSTRAINT failures_pkey PRIMARY KEY (consumer, event_id);

ALTER TABLE ONLY inbox.locks
    ADD CONSTRAINT locks_pkey PRIMARY KEY (key);

ALTER TABLE ONLY inbox.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);

ALTER TABLE ONLY outbox.actions
    ADD CONSTRAINT actions_pkey PRIMARY KEY (id);

ALTER TABLE ONLY outbox.adoption_queue
    ADD CONSTRAINT adoption_queue_pkey PRIMARY KEY (name, place);

ALTER TABLE ONLY outbox.adoptions
    ADD CONSTRAINT adoptions_pkey PRIMARY KEY (name);

ALTER TABLE ONLY outbox.adoptions
    ADD CONSTRAINT adoptions_source_key UNIQUE (source);

ALTER TABLE ONLY outbox.deliveries
    ADD CONSTRAINT deliveries_pkey PRIMARY KEY (line, destination, seq, event_id);

ALTER TABLE ONLY outbox.events_history
    ADD CONSTRAINT events_history_pkey PRIMARY KEY (id, seq);

ALTER TABLE ONLY outbox.events_pending
    ADD CONSTRAINT events_pending_pkey PRIMARY KEY (id);

ALTER TABLE ONLY outbox.holds
    ADD CONSTRAINT holds_pkey PRIMARY KEY (line, destination);

ALTER TABLE ONLY outbox.lanes
    ADD CONSTRAINT lanes_pkey PRIMARY KEY (lane);

ALTER TABLE ONLY outbox.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);

ALTER TABLE ONLY outbox.relays
    ADD CONSTRAINT relays_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.legacy_outbox
    ADD CONSTRAINT legacy_outbox_pkey PRIMARY KEY (id);

CREATE INDEX claims_by_age ON inbox.claims USING btree (claimed_at);

CREATE INDEX effects_by_age ON inbox.effects USING btree (updated_at);

CREATE INDEX effects_open ON inbox.effects USING btree (deadline) WHERE (status = ANY (ARRAY['STARTED'::text, 'UNCERTAIN'::text]));

CREATE INDEX failures_due ON inbox.failures USING btree (retry_at, consumer) WHERE (status = 'RETRYING'::text);

CREATE INDEX failures_in_order ON inbox.failures USING btree (hold_key, "position");

CREATE INDEX deliveries_by_event ON outbox.deliveries USING btree (event_id);

CREATE INDEX events_aside ON outbox.events_pending USING btree (status, seq, aggregate_key) WHERE ((stage <> 'ready'::text) OR (status <> 'PENDING'::text));

CREATE INDEX events_delayed ON outbox.events_pending USING btree (deliver_at, seq) WHERE (stage = 'delayed'::text);

CREATE INDEX events_discarded ON outbox.events_history USING btree (COALESCE(processed_at, created_at), seq) WHERE (status = 'DISCARDED'::text);
ALTER INDEX outbox.events_discarded ALTER COLUMN 1 SET STATISTICS 10;

CREATE INDEX events_finished ON outbox.events_history USING btree (COALESCE(processed_at, created_at), seq, aggregate_key);
ALTER INDEX outbox.events_finished ALTER COLUMN 1 SET STATISTICS 10;

CREATE INDEX events_ready ON outbox.events_pending USING btree (seq, aggregate_key) WHERE ((stage = 'ready'::text) AND (status = 'PENDING'::text));

CREATE INDEX holds_dead ON outbox.holds USING btree (line) WHERE (next_try_at = 'infinity'::timestamp with time zone);

CREATE INDEX holds_due ON outbox.holds USING btree (destination, topic, next_try_at, line) WHERE (next_try_at < 'infinity'::timestamp with time zone);

CREATE TRIGGER release_next AFTER DELETE ON inbox.failures FOR EACH ROW EXECUTE FUNCTION inbox.release_next();

CREATE TRIGGER prepare_event BEFORE INSERT OR UPDATE OF event_type, aggregate_type, aggregate_id, content_type, headers, payload, payload_bytes ON outbox.events_pending FOR EACH ROW EXECUTE FUNCTION outbox.prepare_event();

ALTER TABLE outbox.events_pending ENABLE ALWAYS TRIGGER prepare_event;

CREATE TRIGGER outboxd_forward AFTER INSERT ON public.legacy_outbox FOR EACH ROW WHEN (((current_query() IS NOT NULL) OR (current_setting('session_replication_role'::text) <> 'replica'::text))) EXECUTE FUNCTION outbox.forward_32246165a3858c20();

ALTER TABLE public.legacy_outbox ENABLE ALWAYS TRIGGER outboxd_forward;

GRANT USAGE ON SCHEMA outbox TO format1_writer;
GRANT USAGE ON SCHEMA outbox TO format1_relay;
GRANT USAGE ON SCHEMA outbox TO format1_operator;

GRANT INSERT ON TABLE outbox.events TO format1_writer;
GRANT SELECT ON TABLE outbox.events TO format1_relay;
GRANT SELECT,INSERT ON TABLE outbox.events TO format1_operator;

GRANT SELECT(id) ON TABLE outbox.events TO format1_writer;

GRANT UPDATE(seq) ON TABLE outbox.events TO format1_relay;

GRANT UPDATE(stage) ON TABLE outbox.events TO format1_relay;

GRANT SELECT,DELETE ON TABLE outbox.events_pending TO format1_relay;
GRANT SELECT,DELETE ON TABLE outbox.events_pending TO format1_operator;

GRANT UPDATE(attempts) ON TABLE outbox.events_pending TO format1_relay;
GRANT UPDATE(attempts) ON TABLE outbox.events_pending TO format1_operator;

GRANT UPDATE(status) ON TABLE outbox.events_pending TO format1_relay;
GRANT UPDATE(status) ON TABLE outbox.events_pending TO format1_operator;

GRANT UPDATE(stage) ON TABLE outbox.events_pending TO format1_relay;

GRANT UPDATE(last_error) ON TABLE outbox.events_pending TO format1_relay;
GRANT UPDATE(last_error) ON TABLE outbox.events_pending TO format1_operator;

GRANT UPDATE(delivered_to) ON TABLE outbox.events_pending TO format1_relay;
GRANT UPDATE(delivered_to) ON TABLE outbox.events_pending TO format1_operator;

GRANT UPDATE(discard_reason) ON TABLE outbox.events_pending TO format1_relay;
GRANT UPDATE(discard_reason) ON TABLE outbox.events_pending TO format1_operator;

REVOKE ALL ON FUNCTION outbox.forward_32246165a3858c20() FROM PUBLIC;

GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE outbox.deliveries TO format1_relay;
GRANT SELECT,DELETE,UPDATE ON TABLE outbox.deliveries TO format1_operator;

GRANT SELECT ON TABLE outbox.actions TO format1_relay;
GRANT SELECT ON TABLE outbox.actions TO format1_operator;

GRANT INSERT(action) ON TABLE outbox.actions TO format1_operator;

GRANT INSERT(actor) ON TABLE outbox.actions TO format1_operator;

GRANT INSERT(note) ON TABLE outbox.actions TO format1_operator;

GRANT INSERT(filter) ON TABLE outbox.actions TO format1_operator;

GRANT UPDATE(finished_at) ON TABLE outbox.actions TO format1_operator;

GRANT UPDATE(changed) ON TABLE outbox.actions TO format1_operator;

GRANT SELECT ON TABLE outbox.adoptions TO format1_relay;
GRANT SELECT ON TABLE outbox.adoptions TO format1_operator;

GRANT SELECT,INSERT,DELETE ON TABLE outbox.events_history TO format1_relay;
GRANT SELECT,INSERT,DELETE ON TABLE outbox.events_history TO format1_operator;

GRANT UPDATE(stage) ON TABLE outbox.events_history TO format1_relay;

GRANT SELECT ON SEQUENCE outbox.events_seq_seq TO format1_relay;

GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE outbox.holds TO format1_relay;
GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE outbox.holds TO format1_operator;

GRANT SELECT,UPDATE ON TABLE outbox.lanes TO format1_relay;
GRANT SELECT ON TABLE outbox.lanes TO format1_operator;

GRANT SELECT ON TABLE outbox.migrations TO format1_relay;
GRANT SELECT ON TABLE outbox.migrations TO format1_operator;

GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE outbox.relays TO format1_relay;
GRANT SELECT ON TABLE outbox.relays TO format1_operator;

GRANT INSERT ON TABLE public.legacy_outbox TO format1_writer;

