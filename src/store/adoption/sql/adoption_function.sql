-- The name of the function that does one job for one adoption.
CREATE OR REPLACE FUNCTION outbox.adoption_function(adoption text, job text) RETURNS text LANGUAGE sql STABLE
RETURN format('outbox.%s_%s', job, left(encode(sha256(convert_to(adoption, 'UTF8')), 'hex'), 16));
