-- name: job_columns
id, status, priority, rank, attempts, crashes, losses, deferrals, faults, error, created_at, run_at, started_at,
finished_at, timeout_ms, key, version, revision, generation, fingerprint, successor, idempotency_key, labels,
purged, retry_of, retried_as, queue, traceparent, details

-- name: read_job
SELECT {job_columns}, CASE WHEN $2 THEN payload END AS payload, CASE WHEN $3 THEN result END AS result
FROM docfold_jobs WHERE id = $1

-- name: latest_job
SELECT {job_columns} FROM docfold_jobs WHERE id = (SELECT latest FROM docfold_keys WHERE key_hash = $1)

-- name: list_jobs
SELECT {job_columns} FROM docfold_jobs WHERE {conditions} ORDER BY id DESC LIMIT {limit}

-- name: lock_jobs
SELECT {job_columns}, lease, lease_until FROM docfold_jobs WHERE id = ANY($1) ORDER BY id FOR UPDATE

-- name: begin_intake
SELECT docfold_now() AS now, ARRAY(SELECT nextval('docfold_ranks') FROM generate_series(1, $1)) AS ranks,
    ARRAY(SELECT (SELECT greatest(sum(jobs), 0)::bigint FROM docfold_counts WHERE status = 'queued' AND queue = name)
        FROM unnest($3::text[]) name) AS queued,
    (SELECT count(pg_advisory_xact_lock('docfold_jobs'::regclass::oid::int, name)) FROM unnest($2::int[]) name)

-- name: read_idempotency_keys
SELECT idempotency_hash, id, CASE WHEN (idempotency_hash, octet_length(payload))
    IN (SELECT * FROM unnest($1::bytea[], $2::bigint[])) THEN payload END AS payload
FROM docfold_jobs WHERE idempotency_hash = ANY($1)

-- name: raise_ranks
SELECT setval('docfold_ranks', $1) FROM docfold_ranks WHERE last_value < $1

-- name: insert_jobs
INSERT INTO docfold_jobs ({job_columns}, key_hash, idempotency_hash, payload, result)
SELECT * FROM unnest($1::uuid[], $2::text[], $3::int[], $4::bigint[], $5::int[], $6::int[], $7::int[], $8::int[],
    $9::int[], $10::text[], $11::bigint[], $12::bigint[], $13::bigint[], $14::bigint[], $15::bigint[], $16::bytea[],
    $17::bigint[], $18::bigint[], $19::bigint[], $20::bytea[], $21::uuid[], $22::bytea[], $23::jsonb[], $24::bool[],
    $25::uuid[], $26::uuid[], $27::text[], $28::text[], $29::bytea[], $30::bytea[], $31::bytea[], $32::bytea[],
    $33::bytea[])

-- name: update_jobs
-- A job that has had a setback goes to the back.
UPDATE docfold_jobs j SET status = n.status, attempts = n.attempts, crashes = n.crashes, losses = n.losses,
    deferrals = n.deferrals, faults = n.faults, error = n.error, run_at = n.run_at, started_at = n.started_at,
    finished_at = n.finished_at, successor = n.successor, retried_as = n.retried_as,
    result = coalesce(n.result, j.result), lease = n.lease, lease_until = n.lease_until,
    rank = CASE WHEN n.deferrals > j.deferrals OR n.faults > j.faults THEN nextval('docfold_ranks') ELSE j.rank END
FROM unnest($1::uuid[], $2::text[], $3::int[], $4::int[], $5::int[], $6::int[], $7::int[], $8::text[], $9::bigint[],
    $10::bigint[], $11::bigint[], $12::uuid[], $13::uuid[], $14::bytea[], $15::uuid[], $16::bigint[])
    AS n (id, status, attempts, crashes, losses, deferrals, faults, error, run_at, started_at, finished_at, successor,
        retried_as, result, lease, lease_until)
WHERE j.id = n.id

-- name: unpurged_jobs
SELECT ARRAY(SELECT id FROM docfold_jobs WHERE key_hash = ANY($1) AND NOT purged) AS ids

-- name: empty_jobs
UPDATE docfold_jobs SET payload = '', result = NULL, fingerprint = NULL, details = NULL, purged = true
WHERE id = ANY($1)

-- name: delete_replaced_jobs
DELETE FROM docfold_jobs WHERE id = ANY($1)

-- name: remove_chosen
-- This removes the jobs in `chosen`, with the states of the keys that they lead. A page's receipt stays.
-- A cancelled retry that no other job has followed has settled nothing, so the job that it repeats is unretried again.
gone AS (DELETE FROM docfold_jobs WHERE id = ANY(ARRAY(SELECT id FROM chosen))
    RETURNING id, key_hash,
    CASE WHEN status = 'cancelled' AND successor IS NULL AND retried_as IS NULL THEN retry_of END AS unsettled),
unlinked AS (UPDATE docfold_jobs SET retried_as = NULL WHERE id = ANY(ARRAY(SELECT id FROM docfold_jobs
    WHERE id = ANY(ARRAY(SELECT unsettled FROM gone WHERE unsettled IS NOT NULL))
        AND retried_as IN (SELECT id FROM gone) AND id NOT IN (SELECT id FROM gone) FOR UPDATE SKIP LOCKED))),
keys AS (DELETE FROM docfold_keys k USING gone WHERE k.key_hash = gone.key_hash AND k.latest = gone.id
    AND k.status IS NULL)
SELECT count(*) AS removed FROM gone

-- name: delete_jobs
WITH chosen AS (SELECT id FROM docfold_jobs WHERE lease IS NULL AND id = ANY($1)
    AND status NOT IN ('queued', 'running') FOR UPDATE SKIP LOCKED), {remove_chosen}

-- name: expire_jobs
WITH chosen AS (SELECT id FROM docfold_jobs WHERE lease IS NULL AND queue = $4 AND (status = 'failed') = $3
    AND finished_at < (SELECT least(docfold_now() - $1, $5)) ORDER BY finished_at LIMIT $2 FOR UPDATE SKIP LOCKED),
{remove_chosen}
