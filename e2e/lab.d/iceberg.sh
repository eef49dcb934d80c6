#!/usr/bin/env bash
# Starts Apache Iceberg's own REST catalog, whose warehouse is a bucket in the lab's MinIO.
set -euo pipefail
# shellcheck source=e2e/lab.d/settings.sh
source "$(dirname "$0")/settings.sh"

cd "$STATE"
daemon iceberg iceberg Catalog "$IP" 8181 s3://warehouse/
await "the warehouse's bucket" curl -fsS -X PUT --aws-sigv4 "aws:amz:$AWS_REGION:s3" --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
  -H "x-amz-content-sha256: UNSIGNED-PAYLOAD" "$S3_ENDPOINT/warehouse"
await "the Iceberg catalog" curl -fsS "$ICEBERG_CATALOG_URL/v1/config"
