#!/usr/bin/env bash
# The lab's only marks on the host, cgroups and mount points: `claim PID` makes them and `release` removes them.
set -euo pipefail
# shellcheck source=e2e/lab.d/settings.sh
source "$(dirname "$0")/settings.sh"

claim_cgroups() {
  local controllers path mount group
  while IFS=: read -r _ controllers path; do
    if [ -n "$controllers" ]; then
      mount=$(findmnt -rno TARGET -t cgroup -O "$controllers" | head -n 1)
    else
      mount=$(findmnt -rno TARGET -t cgroup2 | head -n 1)
      # In a unified tree, a group that holds processes cannot hand controllers down.
      [ "$mount" != /sys/fs/cgroup ] || path=
    fi
    [ -n "$mount" ] || continue
    group=$mount${path%/}/penstock-lab-$(cat "$STATE/pid")
    mkdir "$group"
    echo "$group" >>"$STATE/cgroups"
    if [ "$controllers" = cpuset ]; then
      for file in cpuset.cpus cpuset.mems; do cat "$group/../$file" >"$group/$file"; done
    fi
    echo "$1" >"$group/cgroup.procs"
  done <<<"$(cat "/proc/$1/cgroup")"
}

remove_cgroup() { [ ! -d "$1" ] || find "$1" -depth -type d -delete; }

touch "$STATE/cgroups" "$STATE/mount-points"
case $1 in
  claim)
    claim_cgroups "$2"
    for directory in /var/lib/kubelet /var/lib/cni; do
      [ -d "$directory" ] || { mkdir "$directory" && echo "$directory" >>"$STATE/mount-points"; }
    done
    ;;
  release)
    while read -r group; do await "$group to empty" remove_cgroup "$group"; done <"$STATE/cgroups"
    while read -r directory; do [ ! -d "$directory" ] || rmdir "$directory"; done <"$STATE/mount-points"
    ;;
esac
