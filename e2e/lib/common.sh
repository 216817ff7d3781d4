# shellcheck shell=bash
# Paths, messages and the checks of the machine. Every e2e script sources this first.

set -euo pipefail
shopt -s inherit_errexit 2>/dev/null || true

repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
home=${GERMLINE_E2E_DIR:-/var/cache/germline-e2e}
# What outlives a cluster, and what belongs to the running one.
cache=$home/cache
state=$home/cluster
tools=$cache/tools
# Cargo's profile for Germline and the tests: release or dev.
profile=${GERMLINE_E2E_PROFILE:-release}
built=${CARGO_TARGET_DIR:-$repo/target}/${profile/#dev/debug}
export repo cache state tools built

# No proxy can be reached from the cluster's network.
# shellcheck disable=SC2034
proxy_variables=({http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY)

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# step TEXT COMMAND...: runs a long command quietly, with a sign of life, and shows its output only if it fails.
step() {
  local text=$1 log pid seconds=0
  shift
  say "$text"
  log=$(mktemp)
  "$@" >"$log" 2>&1 &
  pid=$!
  while kill -0 "$pid" 2>/dev/null; do
    sleep 0.2
    if ((++seconds % 150 == 0)); then printf '    %s s: %s\n' $((seconds / 5)) "$(tail -n 1 "$log" | cut -c 1-100)" >&2; fi
  done
  if ! wait "$pid"; then
    tail -n 60 "$log" >&2
    die "this step failed: $text (its whole output is in $log)"
  fi
  rm "$log"
}

# wait_for SECONDS TEXT COMMAND...: repeats a command until it succeeds.
wait_for() {
  local deadline=$((SECONDS + $1)) text=$2
  shift 2
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "gave up waiting for $text; the logs are in $state/log"
    sleep 0.2
  done
}

# supervise LOG COMMAND...: runs a daemon of the cluster, and again whenever it ends, unless there is a file LOG.stopped.
supervise() {
  while :; do
    [[ -e $1.stopped ]] || "${@:2}" >>"$1" 2>&1 || true
    sleep 1
  done &
}

# A short digest of some files and folders, for a cache's key.
fingerprint() { find "$@" -type f -not -name '*.pyc' -print0 | sort -z | xargs -0 cat | sha256sum | cut -c 1-12; }

check_machine() {
  [[ $(uname -s) == Linux ]] || die "the local cluster needs Linux (Debian or Ubuntu), and this is $(uname -s); use a virtual machine"
  [[ $(uname -m) == x86_64 ]] || die "the local cluster's packages are for x86-64, and this is $(uname -m)"
  ((EUID == 0)) || die "the local cluster needs root, for namespaces, cgroups and CRIU; run: sudo -E env \"PATH=\$PATH\" $0"
}
