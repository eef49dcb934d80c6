#!/usr/bin/env bash
# Starts MinIO, and returns when it serves requests.
set -euo pipefail
# shellcheck source=e2e/lab.d/settings.sh
source "$(dirname "$0")/settings.sh"

export MINIO_ROOT_USER=$AWS_ACCESS_KEY_ID MINIO_ROOT_PASSWORD=$AWS_SECRET_ACCESS_KEY MINIO_UPDATE=off MINIO_BROWSER=off
daemon minio minio server --address "${S3_ENDPOINT#http://}" --certs-dir "$STATE/minio-certs" "$STATE/minio"
await MinIO curl -fsS "$S3_ENDPOINT/minio/health/ready"
