# shellcheck shell=bash disable=SC2034
# Paths, addresses and helpers that every part of the lab shares.
PARTS=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
ROOT=$(readlink -f "$PARTS/../..")
CACHE=${PENSTOCK_LAB:-${XDG_CACHE_HOME:-$HOME/.cache}/penstock-lab}
TOOLS=$CACHE/tools
PYTHON_HOME=$CACHE/python
STATE=$CACHE/state
PKI=$STATE/kubernetes/pki
# The build that becomes the image, and is on the PATH inside: debug or release.
PROFILE=${LAB_PROFILE:-debug}
BINARY=${CARGO_TARGET_DIR:-$ROOT/target}/$PROFILE/penstock
# The pods' bridge. The lab's servers and its DNS listen here, since pods can reach it.
IP=10.244.0.1
LOGGER=org.slf4j:slf4j-simple:1.7.36
export PATH=$PYTHON_HOME/bin:$TOOLS/bin:$PATH:/usr/sbin:/sbin

say() { echo "lab: $*" >&2; }
fail() { say "$@"; exit 1; }

# Prints the first process of the lab's PID namespace. The command line is checked because a stored id can be reused.
init_pid() {
  local launcher
  launcher=$(cat "$STATE/pid" 2>/dev/null) || return 1
  grep -qaF lab.d/namespaces.sh "/proc/$launcher/cmdline" 2>/dev/null || return 1
  pgrep -P "$launcher"
}

running() { [ -e "$STATE/ready" ] && init_pid >/dev/null; }

# jars NAME GROUP:ARTIFACT:VERSION[:alone|:tests]... fills $CACHE/NAME/libs. `alone` leaves out an artifact's dependencies,
# and `tests` takes its jar of tests.
jars() {
  local home=$CACHE/$1 artifact group name version variant
  shift
  [ "$(cat "$home/pins" 2>/dev/null)" != "$*" ] || return 0
  say "installing $*"
  rm -rf "$home"
  mkdir -p "$home"
  {
    echo '<project><modelVersion>4.0.0</modelVersion><groupId>lab</groupId><artifactId>jars</artifactId><version>1</version>'
    echo '<dependencies>'
    for artifact; do
      IFS=: read -r group name version variant <<<"$artifact"
      echo "<dependency><groupId>$group</groupId><artifactId>$name</artifactId><version>$version</version>"
      [ "$variant" != tests ] || echo '<classifier>tests</classifier>'
      [ "$variant" != alone ] || echo '<exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>'
      echo '</dependency>'
    done
    echo '</dependencies></project>'
  } >"$home/pom.xml"
  mvn -q -B -f "$home/pom.xml" dependency:copy-dependencies -DoutputDirectory=libs -DincludeScope=runtime
  echo "$*" >"$home/pins"
}

# compile CLASSES LIBRARIES SOURCE...
compile() {
  local digest
  digest=$(cat "${@:3}" | sha256sum)
  [ "$(cat "$1/digest" 2>/dev/null)" != "$digest" ] || return 0
  rm -rf "$1"
  javac -proc:none -cp "$2/*" -d "$1" "${@:3}"
  echo "$digest" >"$1/digest"
}

# daemon LOG COMMAND...
daemon() {
  "${@:2}" >>"$STATE/log/$1" 2>&1 &
  echo $! >"$STATE/log/$1.pid"
}

# await WHAT COMMAND...
await() {
  local deadline=$((SECONDS + 180))
  until "${@:2}" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || fail "timed out waiting for $1"
    sleep 0.5
  done
}
