#!/bin/sh
# Runs the commands of docs/tutorial.md on a real broker, and checks that they print what the page shows.
# Needs Java 17, Maven, jq, sqlite3, and the Python packages in examples/requirements.txt.
#
#   run.sh BINARY
set -eu

binary=$(realpath -e "${1:?usage: run.sh BINARY}")
programs=$(mktemp -d)
trap 'rm -rf "$programs"' EXIT
ln -s "$binary" "$programs/docfold"
PATH=$programs:$PATH python3 "$(dirname "$0")/check.py"
