-- Times are milliseconds since 1970 on the database's clock. Keys are bytes because they may hold a
-- NUL, and are indexed by hash because they may be long. Versions are unsigned, stored bit for bit.
CREATE TABLE docfold_jobs (
    id uuid PRIMARY KEY,
    status text COLLATE "C" NOT NULL,
    priority integer NOT NULL,
    rank bigint NOT NULL,
    attempts integer NOT NULL,
    crashes integer NOT NULL,
    losses integer NOT NULL,
    deferrals integer NOT NULL,
    error text,
    created_at bigint NOT NULL,
    run_at bigint,
    started_at bigint,
    finished_at bigint,
    timeout_ms bigint,
    key bytea,
    key_hash bytea,
    version bigint NOT NULL,
    revision bigint NOT NULL,
    fingerprint bytea,
    successor uuid,
    idempotency_key bytea,
    idempotency_hash bytea,
    labels jsonb NOT NULL,
    -- The fencing token. It outlasts a cancellation, because the key is held until the processor returns.
    lease uuid,
    lease_until bigint,
    payload bytea NOT NULL,
    result bytea
) WITH (autovacuum_vacuum_scale_factor = 0.02);

CREATE INDEX docfold_jobs_ready ON docfold_jobs (priority DESC, rank) WHERE status = 'queued' AND run_at IS NULL;
CREATE INDEX docfold_jobs_delayed ON docfold_jobs (run_at) WHERE status = 'queued' AND run_at IS NOT NULL;
CREATE INDEX docfold_jobs_status ON docfold_jobs (status, id);
CREATE INDEX docfold_jobs_finished ON docfold_jobs (finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX docfold_jobs_leased ON docfold_jobs (key_hash) WHERE lease IS NOT NULL;
CREATE UNIQUE INDEX docfold_jobs_idempotency ON docfold_jobs (idempotency_hash) WHERE idempotency_hash IS NOT NULL;
CREATE INDEX docfold_jobs_labels ON docfold_jobs USING gin (labels jsonb_path_ops) WHERE labels <> '{}';

CREATE SEQUENCE docfold_ranks;

CREATE TABLE docfold_keys (
    key_hash bytea PRIMARY KEY,
    version bigint NOT NULL,
    revision bigint NOT NULL,
    fingerprint bytea,
    latest uuid NOT NULL
);

CREATE TABLE docfold_scheduler (paused boolean NOT NULL);
INSERT INTO docfold_scheduler VALUES (false);

-- A count is the sum of its rows. Writers only append, so that none waits for another, and the
-- nodes fold the rows together as they go.
CREATE TABLE docfold_counts (status text COLLATE "C" NOT NULL, jobs bigint NOT NULL);

CREATE FUNCTION docfold_count() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF TG_OP = 'INSERT' THEN
        INSERT INTO docfold_counts SELECT status, count(*) FROM added GROUP BY status;
    ELSIF TG_OP = 'DELETE' THEN
        INSERT INTO docfold_counts SELECT status, -count(*) FROM removed GROUP BY status;
    ELSE
        INSERT INTO docfold_counts
        SELECT status, sum(change)
        FROM (SELECT status, 1 AS change FROM added UNION ALL SELECT status, -1 FROM removed) changes
        GROUP BY status HAVING sum(change) <> 0;
    END IF;
    RETURN NULL;
END
$$;

CREATE TRIGGER docfold_count_insert AFTER INSERT ON docfold_jobs
    REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION docfold_count();
CREATE TRIGGER docfold_count_update AFTER UPDATE ON docfold_jobs
    REFERENCING OLD TABLE AS removed NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION docfold_count();
CREATE TRIGGER docfold_count_delete AFTER DELETE ON docfold_jobs
    REFERENCING OLD TABLE AS removed FOR EACH STATEMENT EXECUTE FUNCTION docfold_count();

CREATE FUNCTION docfold_now() RETURNS bigint LANGUAGE sql VOLATILE
    AS $$ SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint $$;
