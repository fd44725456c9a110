#!/usr/bin/env bash
# Makes connect.jsonl and debezium.jsonl in ../fixtures. Needs Java 17, Maven and PostgreSQL.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
chmod 755 "$work"
cd "$work"
trap 'jobs -p | xargs -r kill; wait; rm -rf "$work"' EXIT
export PGHOST=127.0.0.1 PGPORT=8643 PGUSER=docfold PGPASSWORD=test-secret PGDATABASE=postgres

await() {
    for _ in $(seq 60); do
        "$@" && return
        sleep 1
    done
    return 1
}

start_postgres() {
    "$here/../../postgres/server.sh" "$work/postgres" $PGPORT &
    postgres=$!
    await pg_isready -q
}

mvn -q -B -f "$here/pom.xml" dependency:copy-dependencies -DoutputDirectory="$work/lib"
start_postgres
psql -c 'ALTER SYSTEM SET wal_level = logical'
kill $postgres
wait $postgres
start_postgres

psql -v ON_ERROR_STOP=1 <<'END'
CREATE TABLE pages (url text PRIMARY KEY, fetched_at timestamptz NOT NULL, title text, body text);
ALTER TABLE pages REPLICA IDENTITY FULL, ALTER body SET STORAGE EXTERNAL;
INSERT INTO pages VALUES ('https://example.com/tides', '2024-03-04 11:00Z', 'Tides', 'High tide is at noon.');
END
cat >debezium.properties <<END
name=pages
connector.class=io.debezium.connector.postgresql.PostgresConnector
offset.storage=org.apache.kafka.connect.storage.FileOffsetBackingStore
offset.storage.file.filename=offsets
plugin.name=pgoutput
topic.prefix=crawl
database.hostname=$PGHOST
database.port=$PGPORT
database.user=$PGUSER
database.password=$PGPASSWORD
database.dbname=$PGDATABASE
END
java -cp 'lib/*' "$here/Capture.java" &
await grep -qs noon debezium.jsonl

# The ferry's body is long enough to be stored out of line, and its update leaves that body alone.
psql -v ON_ERROR_STOP=1 <<'END'
UPDATE pages SET fetched_at = '2024-03-05 11:00:00.25Z', body = 'High tide is at 12:40.';
INSERT INTO pages VALUES ('https://example.com/ferry', '2024-03-04 11:00Z', NULL, repeat('The ferry runs. ', 140));
UPDATE pages SET fetched_at = '2024-03-05 11:00Z' WHERE url LIKE '%ferry';
INSERT INTO pages VALUES ('https://example.com/market', '2024-03-04 11:00Z', 'Market', 'The market opens at six.');
DELETE FROM pages WHERE url LIKE '%market';
END
await grep -qx null debezium.jsonl
cp connect.jsonl debezium.jsonl "$here/../fixtures"
