#!/usr/bin/env bash
# Checks that the library still offers everything that the last release did.
# With the argument `install`, it only builds cargo-semver-checks.
set -euo pipefail
cd "$(dirname "$0")/.."
release=a293e7c
tools=$PWD/target/tools
work=$PWD/target/tmp/semver

# An optimised build takes longer than all its runs would save, and its manifest asks for one even with --debug.
cargo install --quiet --locked --debug --root "$tools" \
    --config profile.dev.debug=false --config 'profile.dev.package."*".opt-level=0' \
    cargo-semver-checks --version 0.51.0
[ "${1:-}" != install ] || exit 0

rm -rf "$work"
mkdir -p "$work/release"
git archive "$release" | tar -x -C "$work/release"

# rustdoc's JSON is unstable. Setting the switch for cargo too would rebuild every dependency.
cat >"$work/rustdoc" <<'SCRIPT'
#!/bin/sh
RUSTC_BOOTSTRAP=1 exec rustdoc -Z unstable-options --output-format json \
    --document-private-items --document-hidden-items --cap-lints allow "$@"
SCRIPT
chmod +x "$work/rustdoc"

# Writes the API of the package in the directory $1 to the file $2.
describe() {
    rm -rf target/doc/docfold target/doc/docfold.json
    RUSTDOC=$work/rustdoc cargo doc --locked --lib --no-deps --manifest-path "$1/Cargo.toml" --target-dir target
    mv target/doc/docfold.json "$2"
}
describe "$work/release" "$work/release.json"
describe . "$work/current.json"

"$tools/bin/cargo-semver-checks" semver-checks --release-type minor \
    --baseline-rustdoc "$work/release.json" --current-rustdoc "$work/current.json"
