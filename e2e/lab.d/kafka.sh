#!/usr/bin/env bash
# Starts two one-broker Apache Kafka clusters. The first also has TLS, mutual TLS and SASL listeners.
# The second has only transactions v1.
set -euo pipefail
# shellcheck source=e2e/lab.d/settings.sh
source "$(dirname "$0")/settings.sh"

issuer_keys=file://$LAB_CERTIFICATES/issuer.jwks
jvm=(java -Xmx1g -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData -Dorg.slf4j.simpleLogger.defaultLogLevel=warn
  "-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=$issuer_keys")

# broker PORT CLUSTER_ID TRANSACTION_VERSION, with further properties on standard input. The controller takes the next port.
broker() {
  local home=$STATE/kafka-$1
  mkdir -p "$home"
  cat - >"$home/server.properties"
  cat >>"$home/server.properties" <<PROPERTIES
process.roles=broker,controller
node.id=1
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:$(($1 + 1))
log.dirs=$home/log
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
offsets.topic.replication.factor=1
offsets.topic.num.partitions=4
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=4
log.cleaner.backoff.ms=1000
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
allow.everyone.if.no.acl.found=true
super.users=User:ANONYMOUS
PROPERTIES
  "${jvm[@]}" kafka.tools.StorageTool format -c "$home/server.properties" -t "$2" --feature "transaction.version=$3" \
    --add-scram 'SCRAM-SHA-256=[name=scram,password=scram-256-secret]' \
    --add-scram 'SCRAM-SHA-512=[name=scram,password=scram-512-secret]'
  daemon "kafka-$1" "${jvm[@]}" kafka.Kafka "$home/server.properties"
}

logins() {
  local security=org.apache.kafka.common.security
  echo "listener.name.$1.plain.sasl.jaas.config=$security.plain.PlainLoginModule required" \
    'user_plain="plain-secret" user_least="least-secret";'
  for bits in 256 512; do echo "listener.name.$1.scram-sha-$bits.sasl.jaas.config=$security.scram.ScramLoginModule required;"; done
  local oauth=listener.name.$1.oauthbearer
  echo "$oauth.sasl.jaas.config=$security.oauthbearer.OAuthBearerLoginModule required;"
  echo "$oauth.sasl.server.callback.handler.class=$security.oauthbearer.OAuthBearerValidatorCallbackHandler"
  # With any limit set, a session also ends with its token.
  echo "$oauth.connections.max.reauth.ms=3600000"
}

listeners() { echo "PLAINTEXT://$1:9092,TLS://$1:9094,MTLS://$1:9095,SASL://$1:9096,SASLTLS://$1:9097"; }

broker 9092 cGVuc3RvY2stbGFiLW9uZQ 2 <<PROPERTIES
listeners=$(listeners 0.0.0.0),CONTROLLER://127.0.0.1:9093
advertised.listeners=$(listeners "$IP")
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,TLS:SSL,MTLS:SSL,SASL:SASL_PLAINTEXT,SASLTLS:SASL_SSL
ssl.keystore.type=PEM
ssl.keystore.location=$LAB_CERTIFICATES/server.pem
ssl.truststore.type=PEM
ssl.truststore.location=$LAB_CERTIFICATES/ca.crt
listener.name.mtls.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
sasl.oauthbearer.jwks.endpoint.url=$issuer_keys
sasl.oauthbearer.expected.issuer=lab
sasl.oauthbearer.expected.audience=kafka
sasl.oauthbearer.clock.skew.seconds=0
$(logins sasl)
$(logins sasltls)
listener.name.sasl.scram-sha-256.connections.max.reauth.ms=4000
PROPERTIES
broker 9192 cGVuc3RvY2stbGFiLXR3bw 1 <<<"listeners=PLAINTEXT://$IP:9192,CONTROLLER://127.0.0.1:9193"

for address in "$KAFKA_BOOTSTRAP" "$KAFKA_SECOND_BOOTSTRAP"; do await "Kafka at $address" kcat -b "$address" -L -m 2; done
