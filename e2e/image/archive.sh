#!/usr/bin/env bash
# Writes an image archive in the format of `docker save`, with no container engine.
#   archive.sh BINARY ARCHIVE NAME...    Penstock, under each name
#   archive.sh --pause ARCHIVE           the lab's pod sandbox
set -euo pipefail
[ "$(uname -s)" = Linux ] || { echo "building the image without Docker needs Linux: use the Dockerfile" >&2; exit 1; }
binary=$1 archive=$2 names=("${@:3}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

if [ "$binary" = --pause ]; then
  install -D /bin/busybox "$work/root/busybox"
  names=(localhost/pause:lab)
  config='{"Entrypoint": ["/busybox", "sleep", "2147483647"]}'
else
  "$(dirname "$0")/rootfs.sh" "$binary" "$work/root"
  config='{"Entrypoint": ["/usr/local/bin/penstock"], "User": "65532:65532", "Env": ["PATH=/usr/local/bin"]}'
fi
for name in "${names[@]}"; do
  [[ $name =~ ^[A-Za-z0-9._/:-]+:[A-Za-z0-9._-]+$ ]] || { echo "not an image name with a tag: $name" >&2; exit 1; }
done

case $(uname -m) in
  x86_64) architecture=amd64 ;;
  aarch64) architecture=arm64 ;;
  *) architecture=$(uname -m) ;;
esac

pack=(tar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner)
"${pack[@]}" -C "$work/root" -cf "$work/layer.tar" .
cat >"$work/config.json" <<JSON
{"architecture": "$architecture", "os": "linux", "config": $config,
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum "$work/layer.tar" | cut -d' ' -f1)"]}}
JSON
tags=$(printf '"%s",' "${names[@]}")
echo "[{\"Config\": \"config.json\", \"RepoTags\": [${tags%,}], \"Layers\": [\"layer.tar\"]}]" >"$work/manifest.json"
mkdir -p "$(dirname "$archive")"
"${pack[@]}" -C "$work" -cf "$archive" manifest.json config.json layer.tar
