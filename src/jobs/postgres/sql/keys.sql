-- name: lock_keys_of_jobs
-- Whoever changes a key's state takes this lock first, and the rows of jobs only afterwards.
SELECT count(pg_advisory_xact_lock('docfold_jobs'::regclass::oid::int, name)), docfold_now() AS now
FROM unnest(ARRAY(SELECT ('x' || encode(substr(key_hash, 1, 4), 'hex'))::bit(32)::int AS name FROM docfold_jobs
    WHERE id = ANY($1) AND fingerprint IS NOT NULL AND key_hash IS NOT NULL ORDER BY name)) name

-- name: read_keys
SELECT * FROM docfold_keys WHERE key_hash = ANY($1)

-- name: receipt_columns
queue, status, details, delivered_fingerprint, delivered_details, delivered_at, since, failures, error, next_try,
url, doubt

-- name: set_keys
INSERT INTO docfold_keys (key_hash, version, revision, fingerprint, latest, generation, {receipt_columns})
SELECT * FROM unnest($1::bytea[], $2::bigint[], $3::bigint[], $4::bytea[], $5::uuid[], $6::bigint[], $7::text[],
    $8::text[], $9::bytea[], $10::bytea[], $11::bytea[], $12::bigint[], $13::bigint[], $14::bigint[], $15::text[],
    $16::bigint[], $17::bytea[], $18::jsonb[])
ON CONFLICT (key_hash) DO UPDATE SET (version, revision, fingerprint, latest, generation, {receipt_columns}) =
    (SELECT version, revision, fingerprint, latest, generation, {receipt_columns} FROM (SELECT excluded.*) new)

-- name: next_tries
SELECT * FROM docfold_keys WHERE queue = $1 AND (next_try, key_hash) > ($2, $3)
    AND next_try <= (SELECT CASE WHEN $4 THEN docfold_now() ELSE 9223372036854775807 END)
ORDER BY next_try, key_hash LIMIT $5

-- name: read_cursors
SELECT name, position FROM docfold_cursors WHERE starts_with(name, $1)

-- name: set_cursors
INSERT INTO docfold_cursors SELECT * FROM unnest($1::text[], $2::bigint[]) ORDER BY 1
ON CONFLICT (name) DO UPDATE SET position = excluded.position WHERE $3

-- name: begin_term
INSERT INTO docfold_cursors VALUES ($1, 1)
ON CONFLICT (name) DO UPDATE SET position = docfold_cursors.position + 1 RETURNING position

-- name: hold_terms
-- No later term can begin until this transaction has ended.
SELECT name, position FROM docfold_cursors WHERE name = ANY($1) FOR SHARE
