-- The attempts that ended in a transient failure of the job's own.
ALTER TABLE docfold_jobs ADD COLUMN faults integer NOT NULL DEFAULT 0;

-- These two have no primary key. Under a publication FOR ALL TABLES, PostgreSQL refuses to update or
-- delete the rows of such a table unless the whole row identifies them.
ALTER TABLE docfold_scheduler REPLICA IDENTITY FULL;
ALTER TABLE docfold_counts REPLICA IDENTITY FULL;
