-- How long each running node wants each queue's finished jobs kept, in milliseconds. The longest counts.
CREATE TABLE docfold_retentions (
    node uuid,
    queue text COLLATE "C",
    failed bigint NOT NULL,
    others bigint NOT NULL,
    seen_at bigint NOT NULL,
    PRIMARY KEY (node, queue)
);

-- The pause of 'default' moves to where those of the other queues are.
INSERT INTO docfold_queues (name, paused) SELECT 'default', paused FROM docfold_scheduler
ON CONFLICT (name) DO UPDATE SET paused = excluded.paused;
DROP TABLE docfold_scheduler;

-- A count's queue gets a column of its own. It stood after the status, unless it was 'default'.
ALTER TABLE docfold_counts ADD COLUMN queue text COLLATE "C";
UPDATE docfold_counts
SET status = split_part(status, ' ', 1), queue = coalesce(nullif(split_part(status, ' ', 2), ''), 'default');
ALTER TABLE docfold_counts ALTER COLUMN queue SET NOT NULL;
DROP FUNCTION docfold_counted_as;

-- This keeps the counts, and logs the ends.
CREATE OR REPLACE FUNCTION docfold_count() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF TG_OP = 'INSERT' THEN
        INSERT INTO docfold_counts SELECT status, count(*), queue FROM added GROUP BY status, queue;
        -- A job that had ended before it was imported has no event.
        INSERT INTO docfold_ends (id, queue, key, version, generation, status, finished_at)
        SELECT id, queue, key, version, generation, status, finished_at FROM added
        WHERE successor IS NOT NULL AND finished_at >= floor(extract(epoch FROM now()) * 1000)::bigint;
    ELSIF TG_OP = 'DELETE' THEN
        INSERT INTO docfold_counts SELECT status, -count(*), queue FROM removed GROUP BY status, queue;
    ELSE
        INSERT INTO docfold_counts SELECT status, sum(change), queue
        FROM (SELECT status, queue, 1 AS change FROM added UNION ALL SELECT status, queue, -1 FROM removed) changes
        GROUP BY status, queue HAVING sum(change) <> 0;
        INSERT INTO docfold_ends (id, queue, key, version, generation, status, finished_at)
        SELECT id, queue, key, version, generation, status, finished_at FROM added
        WHERE finished_at IS NOT NULL AND id NOT IN (SELECT id FROM removed WHERE finished_at IS NOT NULL);
    END IF;
    RETURN NULL;
END
$$;

CREATE OR REPLACE FUNCTION docfold_count_retried() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    INSERT INTO docfold_counts
    VALUES ('retried', CASE WHEN NEW.retried_as IS NULL THEN -1 ELSE 1 END, coalesce(NEW.queue, OLD.queue));
    RETURN NULL;
END
$$;

CREATE TRIGGER docfold_count_unretried AFTER UPDATE OF retried_as ON docfold_jobs FOR EACH ROW
    WHEN (NEW.status = 'failed' AND OLD.retried_as IS NOT NULL AND NEW.retried_as IS NULL)
    EXECUTE FUNCTION docfold_count_retried();

-- With its fingerprint, this says what a change job carries.
ALTER TABLE docfold_jobs ADD COLUMN details bytea;

-- The receipt of a page, which outlasts its jobs. Only a page's key has a status, which is its newest job's.
ALTER TABLE docfold_keys
    ADD COLUMN queue text COLLATE "C",
    ADD COLUMN status text COLLATE "C",
    ADD COLUMN details bytea,
    ADD COLUMN delivered_fingerprint bytea,
    ADD COLUMN delivered_details bytea,
    ADD COLUMN delivered_at bigint,
    ADD COLUMN since bigint,
    ADD COLUMN failures bigint,
    ADD COLUMN error text,
    ADD COLUMN next_try bigint,
    ADD COLUMN url bytea,
    ADD COLUMN doubt jsonb;
CREATE INDEX docfold_keys_out_of_step ON docfold_keys (queue, status, since) WHERE status IN ('queued', 'failed');
CREATE INDEX docfold_keys_next_try ON docfold_keys (queue, next_try, key_hash) WHERE next_try IS NOT NULL;

CREATE FUNCTION docfold_count_pages() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF TG_OP = 'INSERT' THEN
        INSERT INTO docfold_counts SELECT status || ' pages', count(*), queue FROM added
        WHERE status IN ('queued', 'failed') GROUP BY status, queue;
    ELSE
        INSERT INTO docfold_counts SELECT status || ' pages', sum(change), queue
        FROM (SELECT status, queue, 1 AS change FROM added UNION ALL SELECT status, queue, -1 FROM removed) changes
        WHERE status IN ('queued', 'failed') GROUP BY status, queue HAVING sum(change) <> 0;
    END IF;
    RETURN NULL;
END
$$;

CREATE TRIGGER docfold_count_pages_insert AFTER INSERT ON docfold_keys
    REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION docfold_count_pages();
CREATE TRIGGER docfold_count_pages_update AFTER UPDATE ON docfold_keys
    REFERENCING OLD TABLE AS removed NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION docfold_count_pages();

-- Each page gets the receipt of its newest job.
UPDATE docfold_keys k SET queue = j.queue, status = replace(j.status, 'running', 'queued'), since = j.created_at,
    version = j.version, revision = j.revision, generation = j.generation,
    failures = (j.status = 'failed')::int,
    delivered_fingerprint = CASE WHEN j.status = 'succeeded' THEN j.fingerprint END,
    delivered_at = CASE WHEN j.status = 'succeeded' THEN j.finished_at END,
    error = CASE WHEN j.status = 'failed' THEN left(j.error, 512) END,
    next_try = CASE WHEN j.status = 'failed' THEN j.finished_at END,
    url = CASE WHEN j.status = 'failed' THEN j.key END
FROM docfold_jobs j WHERE j.id = k.latest AND j.fingerprint IS NOT NULL;

-- How far each follower of the changes has come, and who may speak for each partition.
CREATE TABLE docfold_cursors (name text COLLATE "C" PRIMARY KEY, position bigint NOT NULL);
