#!/usr/bin/env bash
# Starts MinIO and a second one with TLS, and returns when they serve requests.
set -euo pipefail
# shellcheck source=e2e/lab.d/settings.sh
source "$(dirname "$0")/settings.sh"

export MINIO_ROOT_USER=$AWS_ACCESS_KEY_ID MINIO_ROOT_PASSWORD=$AWS_SECRET_ACCESS_KEY MINIO_UPDATE=off MINIO_BROWSER=off
MINIO_KMS_SECRET_KEY=lab:$(head -c 32 /dev/urandom | base64)
export MINIO_KMS_SECRET_KEY

install -D "$LAB_CERTIFICATES/server.crt" "$STATE/minio-https-certs/public.crt"
install -D "$LAB_CERTIFICATES/server.key" "$STATE/minio-https-certs/private.key"
for endpoint in "$S3_ENDPOINT" "$S3_TLS_ENDPOINT"; do
  name=minio-${endpoint%%:*}
  daemon "$name" minio server --address "${endpoint#*//}" --certs-dir "$STATE/$name-certs" "$STATE/$name"
  await "MinIO at $endpoint" curl -fsS --cacert "$LAB_CERTIFICATES/ca.crt" "$endpoint/minio/health/ready"
done
