#!/bin/sh
# Builds and runs the programs that docfold is compared with. Needs Java 17, Maven, Node 20, Go and Python;
# lint also needs checkstyle and shellcheck.
#
#   run.sh build | versions | lint
#   run.sh streams BROKERS APPLICATION_ID INPUT_TOPIC OUTPUT_TOPIC STATE_DIR CACHE_BYTES THREADS STANDBYS
#   run.sh bullmq REDIS_PORT JOBS THREADS BATCH
#   run.sh river POSTGRES_URL JOBS THREADS BATCH
#   run.sh graphile POSTGRES_URL JOBS THREADS BATCH
#   run.sh index DOCFOLD CORPUS RUNS
#   run.sh duckdb
#
# streams runs until SIGTERM. Options in STREAMS_JAVA_OPTIONS override its JVM settings.
# bullmq, river and graphile print the seconds from the first submit to the last stored completion.
# duckdb installs that program, and prints its path.
# They submit BATCH jobs in each call, and use their call for a single job if BATCH is 1.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
out=$root/target/peers
lib=$out/streams/lib
DUCKDB_VERSION=2.0.1

usage() {
    sed -n 's/^#   /usage: /p' "$0" >&2
    exit 2
}

compile_java() {
    javac -Xlint:all -Werror -cp "$lib/*" -d "$1" "$here/streams/Fold.java"
}

fetch_node() {
    if ! cmp -s "$here/$1/package-lock.json" "$here/$1/node_modules/.installed"; then
        (cd "$here/$1" && npm ci --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error)
        cp "$here/$1/package-lock.json" "$here/$1/node_modules/.installed"
    fi
}

fetch() {
    if ! cmp -s "$here/streams/pom.xml" "$lib/pom.xml"; then
        rm -rf "$lib"
        mvn -q -B -f "$here/streams/pom.xml" dependency:copy-dependencies -DoutputDirectory="$lib"
        cp "$here/streams/pom.xml" "$lib/pom.xml"
    fi
    fetch_node bullmq
    fetch_node graphile
}

build() {
    fetch
    compile_java "$out/streams/classes"
    go -C "$here/river" build -o "$out/river" .
}

versions() {
    echo "Kafka Streams $(sed -n '/>kafka-streams</{n;s/[^0-9.]//gp;}' "$here/streams/pom.xml")"
    echo "DuckDB $DUCKDB_VERSION"
    echo "BullMQ $(sed -n 's/.*"bullmq": "\(.*\)".*/\1/p' "$here/bullmq/package.json")"
    echo "River $(sed -n 's|.*riverqueue/river v||p' "$here/river/go.mod")"
    echo "Graphile Worker $(sed -n 's/.*"graphile-worker": "\(.*\)".*/\1/p' "$here/graphile/package.json")"
}

lint() {
    fetch
    status=0
    shellcheck "$here/run.sh" || status=1
    compile_java "$out/streams/lint" || status=1
    # Google's checks are all warnings, which do not change checkstyle's exit status.
    report=$(checkstyle -c /google_checks.xml "$here/streams/Fold.java" "$root"/tests/*/java/*.java) || status=1
    if echo "$report" | grep -E '^\[(WARN|ERROR)\]'; then status=1; fi
    if gofmt -l "$here/river" | grep .; then status=1; fi
    go -C "$here/river" vet . || status=1
    for peer in bullmq graphile; do
        cd "$here/$peer"
        node_modules/.bin/eslint --max-warnings 0 . || status=1
        node_modules/.bin/tsc --allowJs --checkJs --strict --noEmit --skipLibCheck \
            --module nodenext --target es2022 --types node jobs.js || status=1
    done
    return $status
}

[ $# -gt 0 ] || usage
command=$1
shift
case $command in
build) build >&2 ;;
versions) versions ;;
lint) lint ;;
streams)
    [ $# = 8 ] || usage
    # The heap holds the record cache (half of CACHE_BYTES, and as much again for its overhead and
    # evicted entries), 64 MiB of producer and fetch buffers a thread, and 192 MiB for the young
    # generation and the rest. A fixed size avoids the full collections that growing it takes.
    # The parallel collector has the best throughput, and no concurrent threads to take a core.
    heap=$(($6 / 1048576 + 64 * $7 + 192))m
    # Fewer malloc arenas keep RocksDB's freed blocks from inflating the resident size.
    export MALLOC_ARENA_MAX=2
    # shellcheck disable=SC2086 # The options are meant to split into words.
    exec java -XX:+UseParallelGC -Xms$heap -Xmx$heap -XX:+ExitOnOutOfMemoryError \
        -Dorg.slf4j.simpleLogger.defaultLogLevel=error ${STREAMS_JAVA_OPTIONS:-} \
        -cp "$out/streams/classes:$lib/*" Fold "$@"
    ;;
bullmq) exec node "$here/bullmq/jobs.js" "$@" ;;
graphile)
    # Without this variable, Graphile Worker formats a log line for every job that succeeds.
    export NO_LOG_SUCCESS=1
    exec node "$here/graphile/jobs.js" "$@"
    ;;
index)
    python3 -m venv "$out/python"
    "$out/python/bin/pip" install -q -r "$root/benches/index/requirements.txt" >&2
    exec "$out/python/bin/python" -B "$root/benches/index/run.py" "$@"
    ;;
duckdb)
    python3 -m venv "$out/python"
    "$out/python/bin/pip" install -q "duckdb-cli==$DUCKDB_VERSION" >&2
    # The command in bin/ is a Python script, whose start is not to count against DuckDB.
    find "$out/python/lib" -path '*/duckdb_cli/*' -name duckdb -type f
    ;;
river) exec "$out/river" "$@" ;;
*) usage ;;
esac
