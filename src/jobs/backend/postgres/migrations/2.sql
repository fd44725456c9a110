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

-- The failed jobs that have been retried are counted as a status of their own, beside 'failed'.
CREATE FUNCTION docfold_count_retried() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    INSERT INTO docfold_counts VALUES ('retried', CASE WHEN TG_OP = 'DELETE' THEN -1 ELSE 1 END);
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

-- Failed jobs have a retention of their own, so they must not stand in the way of the others' expiry.
DROP INDEX docfold_jobs_finished;
CREATE INDEX docfold_jobs_finished ON docfold_jobs ((status = 'failed'), finished_at) WHERE finished_at IS NOT NULL;
