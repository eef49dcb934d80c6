#!/usr/bin/env bash
# Starts Apicurio Registry, which serves Confluent's API and keeps its schemas in memory.
set -euo pipefail
# shellcheck source=e2e/lab.d/settings.sh
source "$(dirname "$0")/settings.sh"

cd "$STATE"
daemon registry java -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData \
  -Dquarkus.http.host="$IP" -Dquarkus.http.port=8081 -Dquarkus.http.ssl-port=8443 \
  -Dquarkus.http.ssl.certificate.files="$LAB_CERTIFICATES/server.crt" \
  -Dquarkus.http.ssl.certificate.key-files="$LAB_CERTIFICATES/server.key" \
  -jar "$CACHE"/registry/*-runner.jar
await "the schema registry" curl -fsS "$REGISTRY_URL/subjects"
