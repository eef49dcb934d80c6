#!/usr/bin/env bash
# Fetches the peers into the lab's cache and compiles their jobs and the judge. The lab has no way out, so this runs outside.
# `fetch.sh mirrormaker` fetches only that one, which the tests need.
set -euo pipefail
# shellcheck source=e2e/lab.d/settings.sh
source "$(dirname "$0")/../../lab.d/settings.sh"
peers=$ROOT/e2e/bench/peers

LOGGER=org.slf4j:slf4j-simple:1.7.36
JACKSON=(com.fasterxml.jackson.core:jackson-{core,databind}:2.21.7)
FLINK=(org.apache.flink:flink-{clients,streaming-java,connector-base,connector-files,s3-fs-hadoop,parquet}:2.2.0
  org.apache.flink:flink-connector-kafka:5.0.0-2.2 org.apache.hadoop:hadoop-mapreduce-client-core:3.3.4:alone)

# fetch NAME GROUP:ARTIFACT:VERSION[:alone]..., where `alone` leaves out an artifact's dependencies.
fetch() {
  local home=$CACHE/peers/$1 artifact group name version alone
  shift
  [ "$(cat "$home/pins" 2>/dev/null)" != "$*" ] || return 0
  say "installing $*"
  rm -rf "$home"
  mkdir -p "$home"
  {
    echo '<project><modelVersion>4.0.0</modelVersion><groupId>lab</groupId><artifactId>peer</artifactId><version>1</version>'
    echo '<dependencies>'
    for artifact; do
      IFS=: read -r group name version alone <<<"$artifact"
      echo "<dependency><groupId>$group</groupId><artifactId>$name</artifactId><version>$version</version>"
      [ -z "$alone" ] || echo '<exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>'
      echo '</dependency>'
    done
    echo '</dependencies></project>'
  } >"$home/pom.xml"
  mvn -q -B -f "$home/pom.xml" dependency:copy-dependencies -DoutputDirectory=libs -DincludeScope=runtime
  echo "$*" >"$home/pins"
}

# compile NAME LIBRARIES SOURCE...
compile() {
  local classes=$CACHE/peers/$1/classes digest
  digest=$(cat "${@:3}" | sha256sum)
  [ "$(cat "$classes/digest" 2>/dev/null)" != "$digest" ] || return 0
  rm -rf "$classes"
  javac -proc:none -cp "$2/*" -d "$classes" "${@:3}"
  echo "$digest" >"$classes/digest"
}

fetch mirrormaker org.apache.kafka:connect-{mirror,runtime}:3.9.1 "$LOGGER"
[ "${1:-}" != mirrormaker ] || exit 0
fetch streams org.apache.kafka:kafka-streams:4.4.0 "${JACKSON[@]}" "$LOGGER"
fetch flink "${FLINK[@]}" "${JACKSON[@]}" "$LOGGER"
compile judge "$CACHE/kafka/libs" "$peers"/judge/*.java
compile streams "$CACHE/peers/streams/libs" "$peers"/Mask.java "$peers"/streams/*.java
compile flink "$CACHE/peers/flink/libs" "$peers"/Mask.java "$peers"/flink/*.java
