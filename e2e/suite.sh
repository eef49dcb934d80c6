#!/usr/bin/env bash
# Runs every test of e2e/tests inside the lab, and the Kafka ones again on librdkafka.
# Cluster tests spend long waiting for their turn with the operator, so the others run beside them.
# More than six at once would starve the pods on two cores.
set -euo pipefail

run() { cargo test --locked --offline --test lab -- --test-threads="$1" "${@:2}"; }

# These take turns through a lock, so they must share a process.
run 4 cluster:: clients:: &
cluster=$!
status=0
run 2 --skip cluster:: --skip clients:: || status=1
KAFKA_CLIENT=Librdkafka run 2 kafka:: || status=1
wait "$cluster" || status=1
exit "$status"
