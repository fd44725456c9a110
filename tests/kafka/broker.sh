#!/bin/sh
# Runs one Apache Kafka node on loopback, in the foreground. Needs Java 17 and Maven.
#
#   broker.sh DIR [PORT [CONTROLLER_PORT TLS_PORT]]
#
# PORT is plain text. TLS_PORT takes SCRAM-SHA-256 as user "docfold" with password "test-secret",
# under the certificate DIR/ca.pem. The jars are fetched into DIR/../lib; without a
# PORT, that is all it does.
#
# The node stands alone, with short intervals so that tests need not wait for them. With
# KAFKA_CLUSTER_ID it is one of several, with Kafka's default intervals. DIR/overrides.properties
# comes last in its settings, and DIR/classes is on its class path. It may read OIDC keys from DIR/jwks.json.
set -eu

mkdir -p "$1"
dir=$(cd "$1" && pwd -P)
lib=$dir/../lib
pom=$(dirname "$0")/java/pom.xml

if ! cmp -s "$pom" "$lib/pom.xml"; then
    rm -rf "$lib"
    mvn -q -B -f "$pom" dependency:copy-dependencies -DoutputDirectory="$lib"
    cp "$pom" "$lib/pom.xml"
fi
[ $# -gt 1 ] || exit 0
port=$2
controller=${3:-$((port + 1))}
tls=${4:-$((port + 2))}

cat >"$dir/server.properties" <<END
process.roles=broker,controller
node.id=1
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:$port,CONTROLLER://127.0.0.1:$controller,SASL_SSL://127.0.0.1:$tls
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL
log.dirs=$dir/log
num.partitions=4
auto.create.topics.enable=false
log.cleaner.dedupe.buffer.size=33554432
sasl.enabled.mechanisms=SCRAM-SHA-256
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
ssl.keystore.type=PKCS12
ssl.keystore.location=$dir/key.p12
ssl.keystore.password=test-secret
END
cluster=${KAFKA_CLUSTER_ID:-}
standalone=
if [ -z "$cluster" ]; then
    cluster=$(head -c 16 /dev/urandom | base64 | tr '+/' 'xy' | tr -d =)
    standalone=--standalone
    cat >>"$dir/server.properties" <<END
controller.quorum.bootstrap.servers=127.0.0.1:$controller
offsets.topic.replication.factor=1
offsets.topic.num.partitions=2
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=2
transaction.abort.timed.out.transaction.cleanup.interval.ms=500
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
broker.session.timeout.ms=4000
broker.heartbeat.interval.ms=500
log.cleaner.backoff.ms=500
log.segment.delete.delay.ms=1000
END
fi
[ ! -f "$dir/overrides.properties" ] || cat "$dir/overrides.properties" >>"$dir/server.properties"

# In a short life the optimising compiler costs more than it saves. Benchmarks ask for it with level 4.
set -- -Dorg.apache.kafka.sasl.oauthbearer.allowed.urls="file:$dir/jwks.json" -cp "$lib/*:$dir/classes" -Xmx1g -XX:+UseSerialGC -XX:TieredStopAtLevel="${KAFKA_JIT_LEVEL:-1}" -Dorg.slf4j.simpleLogger.defaultLogLevel=error
if [ ! -f "$dir/log/meta.properties" ]; then
    rm -f "$dir/key.p12"
    keytool -genkeypair -alias broker -keyalg EC -dname CN=localhost -ext san=ip:127.0.0.1 \
        -keystore "$dir/key.p12" -storepass test-secret
    keytool -exportcert -rfc -alias broker -keystore "$dir/key.p12" -storepass test-secret >"$dir/ca.pem"
    java "$@" kafka.tools.StorageTool format $standalone -t "$cluster" -c "$dir/server.properties" \
        --add-scram 'SCRAM-SHA-256=[name=docfold,password=test-secret]'
fi
echo "Kafka is starting on 127.0.0.1:$port"
exec java "$@" kafka.Kafka "$dir/server.properties"
