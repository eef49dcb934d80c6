#!/usr/bin/env bash
# Installs what the lab and the build need and this machine lacks.
set -euo pipefail
# shellcheck source=e2e/lab.d/settings.sh
source "$(dirname "$0")/settings.sh"

PROGRAMS=(kubernetes-server=1.34.3 kubernetes-node=1.34.3 kubernetes-client=1.34.3 kubernetes-helm=4.2.0 etcd=3.4.16
  minio-server=2025.01.20.14.49.07 prometheus=2.34.0 lua=5.5.0 coredns=1.8.4 actionlint=1.7.12)
REGISTRY=io.apicurio:apicurio-registry-app:2.6.13.Final:tar.gz:all
# A command or file, and the Debian package that has it. Checking first leaves a Docker host's own containerd alone.
PACKAGES=(containerd:containerd runc:runc /usr/lib/cni/bridge:containernetworking-plugins iptables:iptables ip:iproute2
  /usr/share/doc/busybox-static:busybox-static pgrep:procps script:bsdutils openssl:openssl curl:curl kcat:kcat javac:default-jdk-headless
  mvn:maven g++:g++ cmake:cmake make:make pkg-config:pkg-config /usr/include/openssl/ssl.h:libssl-dev curl-config:libcurl4-openssl-dev shellcheck:shellcheck
  python3:python3 nft:nftables /etc/ssl/certs/ca-certificates.crt:ca-certificates)

command -v cargo >/dev/null || fail "the lab needs Rust: install it with rustup"

missing=()
for entry in "${PACKAGES[@]}"; do
  need=${entry%%:*}
  [[ $need == /* && -e $need ]] || command -v "$need" >/dev/null || missing+=("${entry##*:}")
done
python3 -c "import ensurepip" 2>/dev/null || missing+=(python3-venv)
if ((${#missing[@]})); then
  command -v apt-get >/dev/null || fail "the lab needs these Debian packages, or their equivalents: ${missing[*]}"
  say "installing ${missing[*]}"
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
fi

installed=$(cat "$TOOLS/pins" 2>/dev/null || true)
if [ "$installed" != "${PROGRAMS[*]}" ]; then
  installer=$(command -v micromamba || command -v mamba || command -v conda) || fail "the lab needs micromamba, mamba or conda"
  # Programs that were added at the end of the list join the others. Any other change starts afresh.
  if [[ -n $installed && ${PROGRAMS[*]} == "$installed "* ]]; then
    action=install
  else
    action=create
    rm -rf "$TOOLS"
  fi
  say "installing ${PROGRAMS[*]}"
  "$installer" "$action" --quiet --yes --prefix "$TOOLS" --override-channels --channel conda-forge "${PROGRAMS[@]}" >/dev/null
  echo "${PROGRAMS[*]}" >"$TOOLS/pins"
fi

# Unpacked, not installed: the package that has it would also start a Prometheus on this machine.
if ! command -v promtool >/dev/null; then
  command -v apt-get >/dev/null || fail "the lab needs promtool"
  say "unpacking promtool"
  apt-get update -qq
  (cd "$TOOLS" && { apt-get download -qq promtool || apt-get download -qq prometheus; } 2>/dev/null)
  dpkg-deb --fsys-tarfile "$TOOLS"/prom*.deb | tar -x -C "$TOOLS" --strip-components=2 ./usr/bin/promtool
  rm "$TOOLS"/prom*.deb
fi

kafka=$CACHE/kafka
jars kafka org.apache.kafka:kafka_2.13:4.4.0 org.apache.kafka:kafka-tools:4.4.0 "$LOGGER"
for old in 2.7.2 3.7.2; do jars "kafka-$old" "org.apache.kafka:kafka_2.13:$old" "$LOGGER"; done
jars iceberg org.apache.iceberg:iceberg-{core,data,parquet,orc,aws,aws-bundle}:1.12.0 org.apache.iceberg:iceberg-core:1.12.0:tests \
  org.eclipse.jetty.ee10:jetty-ee10-servlet:12.1.12 org.xerial:sqlite-jdbc:3.53.2.1 org.slf4j:slf4j-simple:2.0.18 \
  org.apache.hadoop:hadoop-client-{api,runtime}:3.4.3 com.fasterxml.jackson.core:jackson-databind:2.21.7

registry=$CACHE/registry
if [ "$(cat "$registry/pins" 2>/dev/null)" != "$REGISTRY" ]; then
  say "installing $REGISTRY"
  rm -rf "$registry"
  mkdir -p "$registry"
  mvn -q -B -f "$kafka/pom.xml" dependency:copy -Dartifact="$REGISTRY" -DoutputDirectory="$registry"
  tar -xzf "$registry"/*.tar.gz -C "$registry"
  rm "$registry"/*.tar.gz
  echo "$REGISTRY" >"$registry/pins"
fi

requirements=$ROOT/e2e/requirements.txt
if ! cmp -s "$requirements" "$PYTHON_HOME/pins"; then
  say "installing $(tr '\n' ' ' <"$requirements")"
  rm -rf "$PYTHON_HOME"
  hash -r
  python3 -m venv "$PYTHON_HOME"
  "$PYTHON_HOME/bin/pip" install --quiet --disable-pip-version-check --requirement "$requirements"
  cp "$requirements" "$PYTHON_HOME/pins"
fi

compile "$kafka/witness" "$kafka/libs" "$ROOT"/e2e/witness/*.java
compile "$CACHE/iceberg/classes" "$CACHE/iceberg/libs" "$ROOT"/e2e/iceberg/*.java
