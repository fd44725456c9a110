#!/bin/sh
# Runs the commands of docs/recipes.md on the fixtures, and checks the documents that they write.
# Needs jq, and the Python packages in requirements.txt.
#
#   run.sh BINARY
set -eu

binary=$(realpath -e "${1:?usage: run.sh BINARY}")
programs=$(mktemp -d)
trap 'rm -rf "$programs"' EXIT
ln -s "$binary" "$programs/docfold"
PATH=$programs:$PATH python3 "$(dirname "$0")/check.py" --verbose
