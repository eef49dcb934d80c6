#!/usr/bin/env bash
# Runs every test of e2e/tests inside the lab, and the Kafka ones again on librdkafka.
# Cluster tests spend long waiting for their turn with the operator, so the others run beside them.
set -euo pipefail

run() { cargo test --locked --offline --test lab -- --test-threads=4 "$@"; }

# These take turns through a lock, so they must share a process.
run cluster:: clients:: &
cluster=$!
status=0
run --skip cluster:: --skip clients:: || status=1
KAFKA_CLIENT=Librdkafka run kafka:: || status=1
wait "$cluster" || status=1
exit "$status"
