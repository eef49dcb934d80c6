#!/usr/bin/env bash
# Makes the lab's namespaces, starts every part in them, and stays as their first process.
set -euo pipefail
# shellcheck source=e2e/lab.d/settings.sh
source "$(dirname "$0")/settings.sh"
# shellcheck source=e2e/lab.d/node.sh
source "$PARTS/node.sh"

case ${1:-} in
  "")
    echo $$ >"$STATE/pid"
    exec unshare --net --mount --pid --uts --ipc --fork --kill-child --mount-proc "$0" first
    ;;
  first)
    "$PARTS/host.sh" claim $$
    exec unshare --cgroup "$0" inside
    ;;
esac

become_machine lab "$STATE"
for directory in /var/lib/cni /var/lib/kubelet; do mount -t tmpfs tmpfs "$directory"; done
mkdir -p "$STATE/log/node"
mount --bind "$STATE/log/node" /var/log

# The default route ends on the pods' bridge: nothing leaves the lab.
ip link add cni0 address 02:00:0a:f4:00:01 type bridge
ip address add "$IP/24" dev cni0
ip link set cni0 up
ip route add default dev cni0

# Names resolve as in a pod of the default namespace. The machine's own name server cannot be reached, and Kafka's SASL
# listeners would wait on it for each connection. This one answers at once, or refuses at once until it has started.
printf '127.0.0.1 localhost\n%s lab\n' "$IP" >"$STATE/hosts"
printf 'nameserver %s\nsearch default.svc.cluster.local svc.cluster.local cluster.local\noptions ndots:5\n' "$IP" >"$STATE/resolv.conf"
for file in hosts resolv.conf; do [ ! -e "/etc/$file" ] || mount --bind "$STATE/$file" "/etc/$file"; done

"$PARTS/environment.sh" "$PARTS/certificates.sh"
parts=()
for part in kubernetes kafka minio registry iceberg; do
  "$PARTS/environment.sh" "$PARTS/$part.sh" &
  parts+=($!)
done
for part in "${parts[@]}"; do wait "$part"; done
"$PARTS/environment.sh" "$PARTS/dns.sh"
touch "$STATE/ready"

# While it waits, the shell reaps the namespace's orphans.
sleep infinity &
wait
