-- 'mark' is the job that release 0.1.0 had in place of 'screen'.
CREATE OR REPLACE FUNCTION outbox.detach_all(adoption text) RETURNS void LANGUAGE sql
RETURN outbox.detach(adoption, 'forward', 'screen', 'mark', 'evaluate', 'delete', 'queueing', 'rows', 'texts', 'reread', 'tidy');
