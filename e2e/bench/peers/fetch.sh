#!/usr/bin/env bash
# Fetches the peers into the lab's cache and compiles their jobs and the judge. The lab has no way out, so this runs outside.
# `fetch.sh mirrormaker` fetches only that one, which the tests need.
set -euo pipefail
# shellcheck source=e2e/lab.d/settings.sh
source "$(dirname "$0")/../../lab.d/settings.sh"
peers=$ROOT/e2e/bench/peers

JACKSON=(com.fasterxml.jackson.core:jackson-{core,databind}:2.21.7)
FLINK=(org.apache.flink:flink-{clients,streaming-java,connector-base,connector-files,s3-fs-hadoop,parquet}:2.2.0
  org.apache.flink:flink-connector-kafka:5.0.0-2.2 org.apache.hadoop:hadoop-mapreduce-client-core:3.3.4:alone
  org.apache.avro:avro:1.12.0:alone)

jars peers/mirrormaker org.apache.kafka:connect-{mirror,runtime}:3.9.1 "$LOGGER"
[ "${1:-}" != mirrormaker ] || exit 0
jars peers/streams org.apache.kafka:kafka-streams:4.4.0 "${JACKSON[@]}" "$LOGGER"
# It does not run on Connect 4.4.
jars peers/connect org.apache.kafka:connect-{runtime,json}:4.3.1 org.apache.hadoop:hadoop-client-{api,runtime}:3.4.3 \
  org.apache.iceberg:iceberg-{kafka-connect,parquet,orc,aws,aws-bundle}:1.12.0 "$LOGGER"
jars peers/flink "${FLINK[@]}" "${JACKSON[@]}" "$LOGGER"
compile "$CACHE/peers/judge/classes" "$CACHE/kafka/libs" "$peers"/judge/*.java
compile "$CACHE/peers/streams/classes" "$CACHE/peers/streams/libs" "$peers"/Mask.java "$peers"/streams/*.java
compile "$CACHE/peers/flink/classes" "$CACHE/peers/flink/libs" "$peers"/Mask.java "$peers"/flink/*.java
