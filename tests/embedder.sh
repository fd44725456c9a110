#!/bin/sh
# Runs examples/embedder.py under a daemon, with its real model. Needs sqlite3, and the packages in
# examples/embedder-requirements.txt.
#
#   embedder.sh DOCFOLD
set -eu

docfold=$(realpath "$1")
examples=$(cd "$(dirname "$0")/../examples" && pwd)
scratch=$(mktemp -d)
cd "$scratch"
"$docfold" serve --listen 127.0.0.1:0 --change-jobs text --worker --batch-size 16 --threads 1 \
    -- python3 "$examples/embedder.py" vectors.db 2>log &
daemon=$!
trap '[ $? = 0 ] || cat log; kill $daemon; wait; rm -rf "$scratch"' EXIT
until DOCFOLD_SERVER=$(sed -n 's/.*listening on //p' log) && [ -n "$DOCFOLD_SERVER" ]; do
    kill -0 $daemon
    sleep 0.1
done
export DOCFOLD_SERVER

expect() {
    [ "$1" = "$2" ] || { printf 'expected: %s\nfound: %s\n' "$2" "$1" >&2; exit 1; }
}

# Sends an update, and prints the result of its job.
send() {
    printf '{"Url": "u", %s}\n' "$1" | "$docfold" doc put - >/dev/null 2>&1
    "$docfold" wait --timeout 5m 2>/dev/null
    "$docfold" job result "$("$docfold" doc get --job --json u | jq -r .id)"
}

tide='The tide is high at noon.' sea='The sea rises at midday.' cake='Bake the cake for an hour.'
expect "$(send "\"FetchTime\": 1, \"Text\": \"$tide\\n\\n$cake\\n\\nTo be removed.\"")" 'embedded 3 of 3 chunks'
expect "$(send "\"FetchTime\": 2, \"Text\": \"$sea\\n\\n$cake\\n\\n$tide\"")" 'embedded 1 of 3 chunks'

nearest_to_the_tide='
import sqlite3, sys, numpy
vectors = {text: numpy.frombuffer(vector, "f4") for text, vector in sqlite3.connect("vectors.db").execute("SELECT text, vector FROM chunks")}
print(*sorted(vectors, key=lambda text: -vectors[text] @ vectors[sys.argv[1]]))'
expect "$(python3 -c "$nearest_to_the_tide" "$tide")" "$tide $sea $cake"

expect "$(send '"FetchTime": 3, "Deleted": true')" 'embedded 0 of 0 chunks'
expect "$(sqlite3 vectors.db 'SELECT count(*) FROM chunks')" 0
echo "the embedder works"
