# List the recipes
default:
    @just --list

# Run the tests that need nothing but Rust
test:
    cargo test

# Run the tests that need strace, libfaketime, namespaces, xfs_io, and root or sudo
test-system:
    cargo test --test suite -- --ignored

# Run the tests on real Kafka; needs Java 17, Maven, protoc and PostgreSQL
test-kafka:
    cargo test --test kafka -- --test-threads 4

# Run the tests on real PostgreSQL; needs PgBouncer
test-postgres:
    cargo test --test postgres -- --test-threads 4

# Run the tests on real OpenSearch; needs Java 17, Maven and PostgreSQL
test-opensearch:
    cargo test --test opensearch -- --test-threads 4

# Inject faults into daemons and three brokers under load, and check the outcome; needs Java 17, Maven and PostgreSQL
chaos seeds="1-10" faults="30":
    CHAOS_SEEDS={{ seeds }} CHAOS_FAULTS={{ faults }} cargo test --release --test chaos -- --nocapture --test-threads 1

# Fuzz the decoders; needs cargo-fuzz
fuzz seconds="300":
    cargo fuzz run --fuzz-dir tests/fuzz --target-dir target/fuzz --sanitizer none decoders -- -max_total_time={{ seconds }} -timeout=10

# Check the API against its OpenAPI document, and the metrics; needs schemathesis and promtool
test-api:
    cargo test --no-run
    tests/api.sh target/debug/docfold

# Check the deployment files in config/; the head of tests/config.sh lists what that needs
test-config:
    cargo test --no-run
    tests/config.sh target/debug/docfold

# Drive the dashboard; needs Node.js and Chromium
test-dashboard:
    cargo test --no-run
    cd tests/dashboard && npm ci && npm test

# Run the commands of docs/recipes.md; needs jq and the packages in tests/recipes/requirements.txt
test-recipes:
    cargo test --no-run
    tests/recipes/run.sh target/debug/docfold

# Run the commands of docs/tutorial.md; needs Java 17, Maven, jq, sqlite3 and the packages in examples/requirements.txt
test-tutorial:
    cargo test --no-run
    tests/tutorial/run.sh target/debug/docfold

# Run examples/embedder.py with its model; needs jq, sqlite3 and the packages in examples/embedder-requirements.txt
test-embedder:
    cargo test --no-run
    tests/embedder.sh target/debug/docfold

# Install the committed tree from git and from its archive, embed it, and build each feature alone
test-packaging:
    tests/packaging.sh

# Check the Rust code's format, imports and lints
lint:
    tests/layout.py
    cargo fmt --check
    cargo clippy --all-targets --test kafka --test postgres --test opensearch --test chaos -- -D warnings

# Fetch Apache Kafka and run it on loopback
kafka port="9092":
    tests/kafka/broker.sh target/tmp/kafka/local {{ port }}

# Run PostgreSQL on loopback
postgres port="5433":
    tests/postgres/server.sh "${TMPDIR:-/tmp}/docfold-postgres" {{ port }}

# Measure how memory and time grow with documents, jobs, nodes and clients
bench-scale:
    cargo bench --bench fold_scale --bench page_scale --bench delivery_latency --bench job_scale --bench node_scale --bench waiters

# Watch memory, disk, threads and file descriptors under steady load
soak minutes="20":
    cargo bench --bench soak -- {{ minutes }}

# Compare with Kafka Streams, DuckDB, BullMQ, River, Graphile Worker and direct indexing; `just bench quick` takes a few minutes
bench *parts:
    cargo bench --bench compare -- {{ parts }}
