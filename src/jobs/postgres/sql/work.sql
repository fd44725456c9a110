-- name: now
SELECT docfold_now() AS now

-- name: begin_claim
SELECT docfold_now() AS now, EXISTS (SELECT FROM docfold_queues WHERE name = $1 AND paused) AS paused,
    (SELECT run_at FROM docfold_jobs WHERE queue = $1 AND status = 'queued' AND run_at IS NOT NULL
        ORDER BY run_at LIMIT 1) AS next_due

-- name: promote_due_jobs
WITH promoted AS (UPDATE docfold_jobs SET run_at = NULL WHERE id = ANY(ARRAY(SELECT id FROM docfold_jobs
    WHERE queue = $1 AND status = 'queued' AND run_at <= $2 ORDER BY run_at LIMIT 1000 FOR UPDATE SKIP LOCKED))
    RETURNING priority)
SELECT max(priority)::bigint AS highest FROM promoted

-- name: lock_rate
SELECT rate_paid_at, docfold_now() AS now FROM docfold_queues WHERE name = $1 FOR UPDATE SKIP LOCKED

-- name: spend_rate
UPDATE docfold_queues SET rate_paid_at = $2 WHERE name = $1

-- name: startable_jobs
-- These are the jobs of the queue $1 that may start, in their order, other than those in $2.
docfold_jobs j WHERE queue = $1 AND status = 'queued' AND run_at IS NULL AND id <> ALL($2) AND (key_hash IS NULL
    OR NOT EXISTS (SELECT FROM docfold_jobs o WHERE o.key_hash = j.key_hash AND o.lease IS NOT NULL OFFSET 0))
ORDER BY priority DESC, rank

-- name: lock_candidates
SELECT {job_columns}, octet_length(payload) AS payload_bytes FROM {startable_jobs} LIMIT $3 FOR UPDATE OF j SKIP LOCKED

-- name: lock_probe_candidates
SELECT {job_columns}, octet_length(payload) AS payload_bytes FROM docfold_jobs
WHERE id = ANY(ARRAY(SELECT id FROM {startable_jobs} LIMIT $4))
    AND status = 'queued' AND run_at IS NULL AND faults::bigint + deferrals <= $5
ORDER BY faults::bigint + deferrals, priority DESC, rank LIMIT $3 FOR UPDATE SKIP LOCKED

-- name: read_payloads
SELECT id, payload FROM docfold_jobs WHERE id = ANY($1)

-- name: try_making_way
SELECT pg_try_advisory_lock('docfold_queues'::regclass::oid::int, $1) AS has_lock

-- name: renew_leases
-- This returns those of the leases whose jobs are no longer running under them.
WITH renewed AS (UPDATE docfold_jobs SET lease_until = docfold_now() + $3 WHERE id = ANY(ARRAY(
    SELECT id FROM docfold_jobs WHERE id = ANY($1) AND lease = ANY($2) FOR UPDATE SKIP LOCKED)))
SELECT id, lease FROM unnest($1::uuid[], $2::uuid[]) ours (id, lease)
WHERE NOT EXISTS (SELECT FROM docfold_jobs j WHERE j.id = ours.id AND j.lease = ours.lease AND j.status = 'running')

-- name: lock_overdue_leases
SELECT id, lease FROM docfold_jobs WHERE lease IS NOT NULL AND lease_until < (SELECT docfold_now()) AND lease <> ALL($2)
    AND pg_postmaster_start_time() < now() - $1 * interval '1 second' LIMIT 1024 FOR UPDATE SKIP LOCKED

-- name: ended_among
SELECT id FROM unnest($1::uuid[]) awaited (id)
WHERE NOT EXISTS (SELECT FROM docfold_jobs j WHERE j.id = awaited.id AND j.status IN ('queued', 'running'))

-- name: notify
SELECT pg_notify('docfold', notice) FROM unnest($1::text[]) notice
