-- name: number_ends
SELECT docfold_number_ends($1) AS numbered

-- name: read_events
-- One statement reads the log's bounds and its events, so that no expiry can come between them.
SELECT expired, last, e.* FROM docfold_event_log LEFT JOIN LATERAL
    (SELECT * FROM docfold_events WHERE cursor > coalesce($1, expired) ORDER BY cursor LIMIT $2) e ON true

-- name: expire_events
-- This removes the oldest events up to the first that must stay, so the log never has a gap.
WITH log AS (SELECT expired, least(last, expired + $2, (SELECT min(cursor) FROM docfold_readers)) AS bound
        FROM docfold_event_log),
    cut AS (SELECT expired, coalesce((SELECT cursor - 1 FROM docfold_events WHERE cursor > expired AND cursor <= bound
        AND finished_at >= (SELECT docfold_now() - $1) ORDER BY cursor LIMIT 1), bound) AS through FROM log),
    moved AS (UPDATE docfold_event_log l SET expired = through FROM cut WHERE through > l.expired RETURNING through),
    gone AS (DELETE FROM docfold_events
        WHERE cursor > (SELECT expired FROM cut) AND cursor <= (SELECT through FROM moved) RETURNING 1)
SELECT count(*) AS removed FROM gone

-- name: earliest_unread_end
SELECT min(finished_at) AS finished_at FROM (SELECT min(cursor) FROM docfold_readers) reader (place), LATERAL (
    (SELECT finished_at FROM docfold_events WHERE cursor > place ORDER BY cursor LIMIT $1) UNION ALL
    (SELECT finished_at FROM docfold_ends WHERE place IS NOT NULL ORDER BY arrival LIMIT $1)) unread

-- name: advance_reader
-- A node keeps the reader's turn for as long as it is seen within each lease, which is $4.
INSERT INTO docfold_readers AS r VALUES ($1, coalesce($2::bigint, 0), $3, docfold_now())
ON CONFLICT (name) DO UPDATE
SET cursor = greatest(r.cursor, excluded.cursor), node = excluded.node, seen_at = excluded.seen_at
WHERE r.node = excluded.node OR r.seen_at < excluded.seen_at - $4
RETURNING greatest(cursor, (SELECT expired FROM docfold_event_log)) AS cursor

-- name: unseen_readers
SELECT name FROM docfold_readers WHERE seen_at < docfold_now() - $1

-- name: forget_reader
DELETE FROM docfold_readers WHERE convert_to(name, 'UTF8') = $1 RETURNING name
