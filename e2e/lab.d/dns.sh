#!/usr/bin/env bash
# Starts CoreDNS, gives the lab's servers the Services that the examples name, and returns when each answers by its name.
set -euo pipefail
# shellcheck source=e2e/lab.d/settings.sh
source "$(dirname "$0")/settings.sh"

# Nothing is forwarded. Every name outside the cluster's domain, and every reverse lookup, is unknown at once.
cat >"$STATE/Corefile" <<COREFILE
cluster.local {
  bind $IP
  errors
  kubernetes {
    kubeconfig $KUBECONFIG $(kubectl config current-context)
  }
}
. {
  bind $IP
  template ANY ANY {
    rcode NXDOMAIN
  }
}
COREFILE

for namespace in shop dr; do kubectl create namespace "$namespace"; done
"$PARTS/bin/expose" shop kafka 9092 9097
"$PARTS/bin/expose" dr kafka 9092:9192
"$PARTS/bin/expose" shop minio 9000
"$PARTS/bin/expose" shop iceberg 8181
"$PARTS/bin/expose" shop registry 8081
daemon coredns coredns -conf "$STATE/Corefile"

for address in kafka.shop:9092 kafka.dr:9092; do await "$address" kcat -b "$address" -L -m 2; done
await minio.shop curl -fsS -m 2 http://minio.shop:9000/minio/health/ready
await registry.shop curl -fsS -m 2 http://registry.shop:8081/apis/ccompat/v7/subjects
