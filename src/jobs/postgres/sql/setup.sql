-- name: server_state
SELECT current_setting('transaction_read_only')::bool AS read_only, current_setting('server_encoding') AS encoding

-- name: lock_migrations
SELECT pg_advisory_xact_lock($1)

-- name: find_migrations
SELECT FROM pg_tables WHERE tablename = 'docfold_migrations' AND schemaname = current_schema()

-- name: applied_migrations
SELECT coalesce(max(version), 0) AS version FROM docfold_migrations

-- name: record_migration
INSERT INTO docfold_migrations VALUES ($1)
