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
