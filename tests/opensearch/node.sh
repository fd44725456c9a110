#!/bin/sh
# Runs one OpenSearch node on loopback, in the foreground, with no sign-in. Needs Java 17 and Maven.
#
#   node.sh [DIR PORT]
#
# The jars are fetched into target/tmp/opensearch; without arguments, that is all it does.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
lib=$here/../../target/tmp/opensearch

# Several nodes may start at once.
mkdir -p "$lib"
(
    flock 9
    if ! cat "$here"/java/* | cmp -s - "$lib/sources"; then
        rm -f "$lib"/*.jar
        mvn -q -B -f "$here/java/pom.xml" dependency:copy-dependencies -DoutputDirectory="$lib"
        javac -proc:none -cp "$lib/*" -d "$lib" "$here/java/Server.java"
        cat "$here"/java/* >"$lib/sources"
    fi
) 9>"$lib/lock"
[ $# -gt 0 ] || exit 0

mkdir -p "$1"
echo "OpenSearch is starting on 127.0.0.1:$2"
# In a short life the optimising compiler costs more than it saves. Benchmarks ask for it with level 4.
exec java -cp "$lib/*:$lib" -Xms1g -Xmx1g -XX:+UseSerialGC -XX:TieredStopAtLevel="${OPENSEARCH_JIT_LEVEL:-1}" \
    -Dlog4j2.disable.jmx=true Server "$(realpath "$1")" "$2"
