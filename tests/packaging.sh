#!/bin/sh
# Outside the checkout: installs the committed tree in each way, embeds it, and builds each feature alone.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# Shared with the checkout, so that OpenSSL and librdkafka are compiled once.
export CARGO_TARGET_DIR="$root/target"
cd "$work"

git clone -q "$root" clone
(cd clone && cargo package -q --locked --no-verify 2>/dev/null)
tar -xzf "$root"/target/package/docfold-*.crate
mv docfold-* archive

install() {
    echo "cargo install $*"
    cargo install -q --debug --force --root installed "$@"
    [ "$(installed/bin/docfold fold archive/examples/updates.jsonl | grep -c FirstFetchTime)" = 3 ]
}
install --locked --git "file://$work/clone" docfold
install --locked --path archive
install --git "file://$work/clone" docfold
install --path archive

echo "the README's program, without default features"
cargo new -q --vcs none embedder
cd embedder
cargo add -q --path ../archive --no-default-features
cargo add -q futures
# shellcheck disable=SC2016 # The backquotes are Markdown's.
sed -n '/^```rust/,/^```/{/^```/!p}' ../archive/README.md >src/main.rs
echo 'fn main() -> docfold::Result<()> { futures::executor::block_on(run()) }' >>src/main.rs
cargo run -q | grep HELLO
if cargo tree | grep -E 'rdkafka|actix-web|clap|postgres'; then exit 1; fi

cd ../archive
for feature in files kafka http processors postgres cli-fold; do
    echo "the feature $feature"
    cargo clippy -q --locked --lib --no-default-features --features $feature -- -D warnings
done
