-- What release 0.1.0 installed for: outboxd adopt outbox --aggregate-type "'o''k'" --header kind=type
--     --time-zone Asia/Tokyo --mark status=SENT --mark sent_at=now
CREATE OR REPLACE FUNCTION outbox.mark_bbcbd30709eeccfa()
 RETURNS trigger
 LANGUAGE plpgsql
 SECURITY DEFINER
 SET search_path TO 'pg_catalog', 'pg_temp'
 SET "DateStyle" TO 'iso'
AS $function$
BEGIN
    NEW."status" := E'SENT';
    NEW."sent_at" := now() AT TIME ZONE E'Asia/Tokyo';
    RETURN NEW;
END
$function$
;
CREATE TRIGGER outboxd_mark BEFORE INSERT ON public.outbox FOR EACH ROW WHEN (((current_query() IS NOT NULL) OR (current_setting('session_replication_role'::text) <> 'replica'::text))) EXECUTE FUNCTION outbox.mark_bbcbd30709eeccfa();
ALTER TABLE public.outbox ENABLE ALWAYS TRIGGER outboxd_mark;

CREATE OR REPLACE FUNCTION outbox.forward_bbcbd30709eeccfa()
 RETURNS trigger
 LANGUAGE plpgsql
 SECURITY DEFINER
 SET search_path TO 'pg_catalog', 'pg_temp'
 SET "DateStyle" TO 'iso'
AS $function$
DECLARE
    forwarded "outbox".adopted_row := ROW(
        CASE WHEN NEW."id" IS NOT NULL THEN concat(NEW."id") END,
        CASE WHEN NEW."type" IS NOT NULL THEN concat(NEW."type") END,
        E'o''k',
        CASE WHEN NEW."aggregateid" IS NOT NULL THEN concat(NEW."aggregateid") END,
        CASE WHEN NEW."payload" IS NOT NULL THEN concat(NEW."payload") END,
        NULL,
        NULL,
        NULL,
        NULL,
        jsonb_strip_nulls(jsonb_object(ARRAY[E'kind', CASE WHEN NEW."type" IS NOT NULL THEN concat(NEW."type") END])),
        NULL,
        NULL
    )::"outbox".adopted_row;
BEGIN
    IF TG_NARGS = 0 THEN
        PERFORM "outbox".forward(E'public.outbox', forwarded, false);
    ELSE
        INSERT INTO "outbox".adoption_queue (name, event) VALUES (E'public.outbox', forwarded);
    END IF;
    RETURN NULL;
END
$function$
;
CREATE TRIGGER outboxd_forward AFTER INSERT ON public.outbox FOR EACH ROW WHEN (((current_query() IS NOT NULL) OR (current_setting('session_replication_role'::text) <> 'replica'::text))) EXECUTE FUNCTION outbox.forward_bbcbd30709eeccfa();
ALTER TABLE public.outbox ENABLE ALWAYS TRIGGER outboxd_forward;

INSERT INTO outbox.adoptions (name, source, stage, undelivered) VALUES ('public.outbox', 'outbox', 'forwarding', 'lower(concat(status)) <> ALL (E''{sent,published,processed,delivered,dispatched,done,complete,completed,success,succeeded,acked,dead,dead_letter,dead_lettered,deadletter,dlq,discarded,cancelled,canceled,skipped,expired}'')');
