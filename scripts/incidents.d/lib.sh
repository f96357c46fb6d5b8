# shellcheck shell=bash
# What the incidents share. Each runs as a sandbox's command, so whatever it starts ends with it.
set -euo pipefail
shopt -s inherit_errexit

# The incident's letter starts the name of its file.
incident=$(basename "$0" | cut -c1)
incident=${incident^}
# Whose programs are being measured: ours or upstream.
side=${1:-ours}
logs=$(plimsoll sandbox status "$PLIMSOLL_SANDBOX" -o json | jq -r .logs)
# Only figures go to the caller's standard output. What commands print is kept with the logs.
exec 3>&1 >"$logs/incident.log"

say() { echo "    $incident, $side: $*" >&2; }

die() {
  say "$@"
  exit 1
}

# figure NAME VALUE [TEST...] reports a measured value. On Plimsoll, the incident has happened if TEST fails.
figure() {
  local bad=false
  [[ $2 && $2 != null ]] || die "couldn't measure: $1"
  if [[ $side == ours ]] && (($# > 2)) && ! "${@:3}"; then bad=true; fi
  say "$1: $2"
  jq -cn --arg incident "$incident" --arg side "$side" --arg figure "$1" --arg value "$2" --argjson bad "$bad" \
    '{$incident, $side, $figure, $value, $bad}' >&3
}

# within SECONDS COMMAND... repeats COMMAND until it succeeds, and fails if time runs out first.
within() {
  local deadline=$((SECONDS + $1))
  until "${@:2}" 2>&1; do
    ((SECONDS < deadline)) || return 1
    sleep 1
  done
}

# await WHAT COMMAND... repeats COMMAND until it succeeds, and ends the replay if that takes three minutes.
await() { within 180 "${@:2}" || die "gave up waiting for $1"; }

sandbox() { plimsoll sandbox "$1" "$PLIMSOLL_SANDBOX" "${@:2}"; }

# on NODE COMMAND... runs a command on that node.
on() { sandbox exec --node "$1" -- "${@:2}"; }

use_upstreams_agent() {
  side=upstream
  sandbox stop-part node
  sandbox start-part node --program upstream
}

# pod NAME [JQ] creates a pod that sleeps, after JQ has changed it. `main` is its container.
pod() {
  jq -n --arg name "$1" 'def main: .spec.containers[0];
    {apiVersion: "v1", kind: "Pod", metadata: {$name}, spec: {terminationGracePeriodSeconds: 0, containers: [
      {name: "main", image: "plimsoll.local/busybox:1", command: ["sleep", "999999"]}
    ]}} | '"${2:-.}" | kubectl create -f -
}

is_ready() { [[ $(kubectl get "$1" -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}') == True ]]; }

# lease NAME FIELD prints a field of the spec of a Lease in kube-system.
lease() { kubectl -n kube-system get lease "$1" -o "jsonpath={.spec.$2}"; }
