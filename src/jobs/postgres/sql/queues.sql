-- name: register_queues
INSERT INTO docfold_queues (name) SELECT name FROM unnest($1::text[]) new (name)
WHERE NOT EXISTS (SELECT FROM docfold_queues q WHERE q.name = new.name) ON CONFLICT DO NOTHING

-- name: queues_with_jobs
SELECT queue FROM docfold_counts GROUP BY queue HAVING sum(jobs) > 0

-- name: set_paused
UPDATE docfold_queues SET paused = $2 WHERE name = $1

-- name: queue_stats
SELECT EXISTS (SELECT FROM docfold_queues WHERE name = $1 AND paused) AS paused,
    ARRAY(SELECT (SELECT greatest(sum(jobs), 0)::bigint FROM docfold_counts WHERE status = wanted AND queue = $1)
        FROM unnest($2::text[]) wanted) AS counts,
    (SELECT greatest(docfold_now() - created_at, 0) FROM docfold_jobs WHERE status = 'queued' AND queue = $1
        ORDER BY id LIMIT 1) AS oldest_queued,
    (SELECT min(since) FROM docfold_keys WHERE queue = $1 AND status = 'queued') AS pending_since,
    (SELECT min(since) FROM docfold_keys WHERE queue = $1 AND status = 'failed') AS failed_since,
    docfold_now() AS now

-- name: fold_counts
WITH folded AS (DELETE FROM docfold_counts WHERE (SELECT count(*) > 50 FROM docfold_counts)
    AND ctid = ANY(ARRAY(SELECT ctid FROM docfold_counts FOR UPDATE SKIP LOCKED)) RETURNING *)
INSERT INTO docfold_counts SELECT status, sum(jobs), queue FROM folded GROUP BY status, queue

-- name: exchange_retentions
WITH ours AS (INSERT INTO docfold_retentions VALUES ($1, $2, $3, $4, docfold_now())
        ON CONFLICT (node, queue) DO UPDATE SET seen_at = excluded.seen_at),
    stopped AS (DELETE FROM docfold_retentions WHERE ctid = ANY(ARRAY(SELECT ctid FROM docfold_retentions
        WHERE node <> $1 AND seen_at < docfold_now() - $5 FOR UPDATE SKIP LOCKED)))
SELECT max(failed) AS failed, max(others) AS others, greatest(docfold_now() - max(seen_at), 0) AS silence
FROM docfold_retentions WHERE queue = $2 AND (failed > $3 OR others > $4) AND seen_at >= docfold_now() - $5
