#!/usr/bin/env bash
# Makes the lab's namespaces, starts every part in them, and stays as their first process.
set -euo pipefail
# shellcheck source=e2e/lab.d/settings.sh
source "$(dirname "$0")/settings.sh"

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

mount --make-rshared /
hostname lab

# Mounted again, each cgroup tree has the lab's own group as its root, so the pods' groups end up below it.
while read -r directory type options; do
  umount "$directory"
  mount -t "$type" -o "$options" cgroup "$directory"
done <<<"$(findmnt -rno TARGET,FSTYPE,OPTIONS -t cgroup,cgroup2)"
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  mkdir /sys/fs/cgroup/init
  echo $$ >/sys/fs/cgroup/init/cgroup.procs
  sed 's/[^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
fi

for directory in /run /var/lib/cni /var/lib/kubelet; do mount -t tmpfs tmpfs "$directory"; done
mkdir -p "$STATE/log/node" "$STATE/sysctl"
mount --bind "$STATE/log/node" /var/log
# The kubelet writes these machine-wide settings, so it gets copies.
for key in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops} kernel/keys/root_max{keys,bytes}; do
  cat "/proc/sys/$key" >"$STATE/sysctl/${key//\//.}"
  mount --bind "$STATE/sysctl/${key//\//.}" "/proc/sys/$key"
done

# The default route ends on the pods' bridge: nothing leaves the lab.
ip link set lo up
ip link add cni0 address 02:00:0a:f4:00:01 type bridge
ip address add "$IP/24" dev cni0
ip link set cni0 up
ip route add default dev cni0
sysctl -qw net.ipv4.ip_forward=1

# No name server can be reached, and Kafka's SASL listeners would wait on one for each connection.
printf '127.0.0.1 localhost\n%s lab\n' "$IP" >"$STATE/hosts"
echo 'nameserver 127.0.0.1' >"$STATE/resolv.conf"
for file in hosts resolv.conf; do [ ! -e "/etc/$file" ] || mount --bind "$STATE/$file" "/etc/$file"; done

"$PARTS/environment.sh" "$PARTS/certificates.sh"
parts=()
for part in kubernetes kafka minio registry; do
  "$PARTS/environment.sh" "$PARTS/$part.sh" &
  parts+=($!)
done
for part in "${parts[@]}"; do wait "$part"; done
touch "$STATE/ready"

# While it waits, the shell reaps the namespace's orphans.
sleep infinity &
wait
