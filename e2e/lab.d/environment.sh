#!/usr/bin/env bash
# Runs a command with the lab's addresses and credentials. It is called inside the lab's namespaces.
set -euo pipefail
# shellcheck source=e2e/lab.d/settings.sh
source "$(dirname "$0")/settings.sh"

unset AWS_PROFILE AWS_SESSION_TOKEN {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
export KUBECONFIG=$STATE/kubernetes/super-admin.conf KUBECACHEDIR=$STATE/kubectl HELM_CACHE_HOME=$STATE/helm
export KAFKA_BOOTSTRAP=$IP:9092 KAFKA_SECOND_BOOTSTRAP=$IP:9192
export KAFKA_TLS_BOOTSTRAP=$IP:9094 KAFKA_MTLS_BOOTSTRAP=$IP:9095 KAFKA_SASL_BOOTSTRAP=$IP:9096 KAFKA_SASL_TLS_BOOTSTRAP=$IP:9097
export LAB_CACHE=$CACHE LAB_STATE=$STATE LAB_CERTIFICATES=$STATE/certificates CLASSPATH="$CACHE/kafka/libs/*:$CACHE/kafka/witness"
export S3_ENDPOINT=http://$IP:9000 S3_TLS_ENDPOINT=https://$IP:9443 AWS_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true
export REGISTRY_URL=http://$IP:8081/apis/ccompat/v7 REGISTRY_TLS_URL=https://$IP:8443/apis/ccompat/v7
export ICEBERG_CATALOG_URL=http://$IP:8181
export AWS_ACCESS_KEY_ID=penstock AWS_SECRET_ACCESS_KEY=penstock-lab-secret
PATH=$(dirname "$BINARY"):$PARTS/bin:$PATH
exec "$@"
