#!/bin/sh
# Checks the deployment files in config/, with no container engine. Needs curl, docker-compose 2 or
# later, promtool, systemd-analyze, Java 17, Maven, PostgreSQL and the packages in
# tests/config/requirements.txt.
#
#   config.sh DOCFOLD
set -eu

docfold=$(realpath "$1")
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

promtool check rules --lint-fatal config/alerts.yaml
promtool test rules tests/config/alerts.yaml
kubernetes-validate --strict config/kubernetes.yaml

# systemd-analyze wants the program to exist, and only warns of a line that it does not understand.
sed "s|/usr/local/bin/docfold|$docfold|" config/docfold.service >"$scratch/docfold.service"
if ! warnings=$(systemd-analyze verify "$scratch/docfold.service" 2>&1) || [ -n "$warnings" ]; then
    echo "$warnings" >&2
    exit 1
fi

tests/kafka/broker.sh target/tmp/kafka/shared
tests/opensearch/node.sh
ln -s "$PWD/target/tmp/kafka/lib" "$scratch/lib"
# PostgreSQL may run as another user, who must reach its directory.
chmod 755 "$scratch"
python3 tests/config/check.py "$docfold" "$scratch"
