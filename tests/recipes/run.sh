#!/bin/sh
# Runs the commands of docs/recipes.md on the fixtures, and those of docs/crawls.md on a site of its own.
# Needs jq, and the Python packages in requirements.txt.
#
#   run.sh BINARY
set -eu

binary=$(realpath -e "${1:?usage: run.sh BINARY}")
programs=$(mktemp -d)
trap 'rm -rf "$programs"' EXIT
ln -s "$binary" "$programs/docfold"
for checks in check.py two_days.py; do
    PATH=$programs:$PATH python3 "$(dirname "$0")/$checks" --verbose
done
