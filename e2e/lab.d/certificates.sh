#!/usr/bin/env bash
# Makes a private CA, a server and a client certificate under it, and a second CA that signed neither.
set -euo pipefail
# shellcheck source=e2e/lab.d/settings.sh
source "$(dirname "$0")/settings.sh"

mkdir -p "$LAB_CERTIFICATES"
cd "$LAB_CERTIFICATES"

# issue NAME [OPENSSL ARGUMENT...]
issue() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 365 -subj "/CN=$1" \
    -keyout "$1.key" -out "$1.crt" "${@:2}" 2>>"$STATE/log/openssl"
}
leaf=(-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE)

issue ca
issue other-ca
issue server "${leaf[@]}" -addext "subjectAltName=IP:$IP"
issue client "${leaf[@]}"
cat server.key server.crt >server.pem
