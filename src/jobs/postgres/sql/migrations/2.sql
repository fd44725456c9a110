-- The attempts that ended in a transient failure of the job's own.
ALTER TABLE docfold_jobs ADD COLUMN faults integer NOT NULL DEFAULT 0;

-- These two have no primary key. Under a publication FOR ALL TABLES, PostgreSQL refuses to update or
-- delete the rows of such a table unless the whole row identifies them.
ALTER TABLE docfold_scheduler REPLICA IDENTITY FULL;
ALTER TABLE docfold_counts REPLICA IDENTITY FULL;

-- A change job's generation orders the jobs of its key ahead of their versions.
ALTER TABLE docfold_jobs ADD COLUMN generation bigint NOT NULL DEFAULT 0;
ALTER TABLE docfold_keys ADD COLUMN generation bigint NOT NULL DEFAULT 0;

-- A purge of a page finds its jobs by their key, and empties them.
ALTER TABLE docfold_jobs ADD COLUMN purged boolean NOT NULL DEFAULT false;
CREATE INDEX docfold_jobs_key ON docfold_jobs (key_hash) WHERE key_hash IS NOT NULL AND NOT purged;

-- A retry and the job that it repeats name each other.
ALTER TABLE docfold_jobs ADD COLUMN retry_of uuid;
ALTER TABLE docfold_jobs ADD COLUMN retried_as uuid;

-- The W3C trace context to hand to the processor.
ALTER TABLE docfold_jobs ADD COLUMN traceparent text;

-- The hashes of a job's key and idempotency key cover its queue too, unless that is 'default'.
ALTER TABLE docfold_jobs ADD COLUMN queue text COLLATE "C" NOT NULL DEFAULT 'default';

-- The pause of 'default' is in docfold_scheduler, where a node of format 1 looks for it.
CREATE TABLE docfold_queues (
    name text COLLATE "C" PRIMARY KEY,
    paused boolean NOT NULL DEFAULT false,
    -- When the starts so far will have been paid for under the queue's rate, in microseconds.
    rate_paid_at bigint NOT NULL DEFAULT 0
);

-- No queue's jobs may stand in the way of another's, and failed jobs have a retention of their own.
DROP INDEX docfold_jobs_ready, docfold_jobs_delayed, docfold_jobs_status, docfold_jobs_finished;
CREATE INDEX docfold_jobs_ready ON docfold_jobs (queue, priority DESC, rank) WHERE status = 'queued' AND run_at IS NULL;
CREATE INDEX docfold_jobs_delayed ON docfold_jobs (queue, run_at) WHERE status = 'queued' AND run_at IS NOT NULL;
CREATE INDEX docfold_jobs_status ON docfold_jobs (status, queue, id);
CREATE INDEX docfold_jobs_finished ON docfold_jobs (queue, (status = 'failed'), finished_at) WHERE finished_at IS NOT NULL;

-- Transactions do not commit in the order of a sequence, so a reader that went by one could pass an
-- end by. Each end therefore waits in docfold_ends, and gets its cursor only once it is committed.
CREATE TABLE docfold_ends (
    arrival bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id uuid NOT NULL,
    queue text NOT NULL,
    key bytea,
    version bigint NOT NULL,
    generation bigint NOT NULL,
    status text NOT NULL,
    finished_at bigint NOT NULL
);
CREATE TABLE docfold_events (LIKE docfold_ends INCLUDING INDEXES);
ALTER TABLE docfold_events RENAME arrival TO cursor;

-- One row. The events after 'expired', up to 'last', are in docfold_events.
CREATE TABLE docfold_event_log (expired bigint NOT NULL, last bigint NOT NULL);
ALTER TABLE docfold_event_log REPLICA IDENTITY FULL;
INSERT INTO docfold_event_log VALUES (0, 0);

-- How far each result topic has come, and which node has the turn to send to it.
CREATE TABLE docfold_readers (name text PRIMARY KEY, cursor bigint NOT NULL, node uuid NOT NULL, seen_at bigint NOT NULL);

-- Gives cursors to some of the ends that have none. One caller at a time does so.
CREATE FUNCTION docfold_number_ends(most bigint) RETURNS bigint LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    newest bigint;
    numbered bigint;
BEGIN
    IF NOT EXISTS (SELECT FROM docfold_ends) THEN
        RETURN 0;
    END IF;
    SELECT last INTO newest FROM docfold_event_log FOR UPDATE;
    WITH moved AS (
        DELETE FROM docfold_ends WHERE arrival = ANY(ARRAY(SELECT arrival FROM docfold_ends ORDER BY arrival LIMIT most))
        RETURNING *
    )
    INSERT INTO docfold_events
    SELECT newest + row_number() OVER (ORDER BY arrival), id, queue, key, version, generation, status, finished_at FROM moved;
    GET DIAGNOSTICS numbered = ROW_COUNT;
    UPDATE docfold_event_log SET last = newest + numbered;
    RETURN numbered;
END
$$;

-- The name under which docfold_counts has a status of a queue. It is one column, because a node of
-- format 1 folds the rows together by that column alone.
CREATE FUNCTION docfold_counted_as(status text, queue text) RETURNS text LANGUAGE sql IMMUTABLE
    AS $$ SELECT CASE WHEN queue = 'default' THEN status ELSE status || ' ' || queue END $$;

-- This also logs the ends, so that those which a node of format 1 stores are logged too. Such a node
-- knows nothing of queues, and is kept from changing any job but those of 'default'.
CREATE OR REPLACE FUNCTION docfold_count() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF TG_OP <> 'INSERT' AND current_setting('docfold.format', true) IS DISTINCT FROM '2' THEN
        IF EXISTS (SELECT FROM removed WHERE queue <> 'default') THEN
            RAISE 'this node is too old for the jobs of a named queue, and leaves them alone; upgrade docfold'
                USING HINT = 'To change such a job by hand, first run SET docfold.format = 2.';
        END IF;
    END IF;
    IF TG_OP = 'INSERT' THEN
        INSERT INTO docfold_counts SELECT docfold_counted_as(status, queue), count(*) FROM added GROUP BY 1;
        -- A job that had ended before it was imported has no event.
        INSERT INTO docfold_ends (id, queue, key, version, generation, status, finished_at)
        SELECT id, queue, key, version, generation, status, finished_at FROM added
        WHERE successor IS NOT NULL AND finished_at >= floor(extract(epoch FROM now()) * 1000)::bigint;
    ELSIF TG_OP = 'DELETE' THEN
        INSERT INTO docfold_counts SELECT docfold_counted_as(status, queue), -count(*) FROM removed GROUP BY 1;
    ELSE
        INSERT INTO docfold_counts
        SELECT docfold_counted_as(status, queue), sum(change)
        FROM (SELECT status, queue, 1 AS change FROM added UNION ALL SELECT status, queue, -1 FROM removed) changes
        GROUP BY status, queue HAVING sum(change) <> 0;
        INSERT INTO docfold_ends (id, queue, key, version, generation, status, finished_at)
        SELECT id, queue, key, version, generation, status, finished_at FROM added
        WHERE finished_at IS NOT NULL AND id NOT IN (SELECT id FROM removed WHERE finished_at IS NOT NULL);
    END IF;
    RETURN NULL;
END
$$;

-- The failed jobs that have been retried are counted as a status of their own, beside 'failed'.
CREATE FUNCTION docfold_count_retried() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    INSERT INTO docfold_counts
    VALUES (docfold_counted_as('retried', coalesce(NEW.queue, OLD.queue)), CASE WHEN TG_OP = 'DELETE' THEN -1 ELSE 1 END);
    RETURN NULL;
END
$$;

CREATE TRIGGER docfold_count_retried_insert AFTER INSERT ON docfold_jobs FOR EACH ROW
    WHEN (NEW.status = 'failed' AND NEW.retried_as IS NOT NULL) EXECUTE FUNCTION docfold_count_retried();
CREATE TRIGGER docfold_count_retried_update AFTER UPDATE OF retried_as ON docfold_jobs FOR EACH ROW
    WHEN (NEW.status = 'failed' AND OLD.retried_as IS NULL AND NEW.retried_as IS NOT NULL)
    EXECUTE FUNCTION docfold_count_retried();
CREATE TRIGGER docfold_count_retried_delete AFTER DELETE ON docfold_jobs FOR EACH ROW
    WHEN (OLD.status = 'failed' AND OLD.retried_as IS NOT NULL) EXECUTE FUNCTION docfold_count_retried();
