# shellcheck shell=bash
# A: the node agent gets slower. In a history of real runs, kubelet takes the place of ours.
# shellcheck source=scripts/incidents.d/lib.sh
source "$(dirname "$0")/lib.sh"

pods=15 history=$logs/history.jsonl
: >"$history"

density() { plimsoll load node-density --timeout 180 --results /run/results --label "agent=$side" "$@" 2>&1; }

median() {
  jq --slurp --arg side "$side" "map(select(.labels.agent == \$side).metrics | $1) | sort | .[length / 2 | floor] | round" \
    "$history"
}

# regression RUNS prints the rise in the agent's CPU time that `plimsoll changes` finds in the last RUNS runs, or none.
regression() {
  local runs
  runs=$(plimsoll changes "$history" --metric node_cpu_seconds --threshold 25 --output json) || (($? == 2))
  jq -r --argjson last "$1" '.[-$last:] | map(select(.is_changepoint).metrics.node_cpu_seconds.percentage_change | select(. >= 25))
    | if . == [] then "none" else "+\(max | round)%" end' <<<"$runs"
}

measure() {
  local run
  # A first, unrecorded run keeps the agent's start-up work out of the measured ones.
  density --pods 1 --history /dev/null || die "the first pod didn't start"
  for ((run = 1; run <= $1; run++)); do
    say "run $run of $1"
    density --pods "$pods" --history "$history" || die "node-density failed: $(tail -n 8 "$logs/incident.log")"
  done
  figure "$pods pods at once: P99 from create to Ready (ms)" "$(median .ready_p99_ms)"
  figure "The agent's CPU for them (ms)" "$(median '.node_cpu_seconds * 1000')"
}

measure 7
use_upstreams_agent
measure 3

side=ours
found=$(regression 3)
figure "Rise in that CPU that \`changes\` finds at the swap to kubelet" "$found" test "$found" != none
