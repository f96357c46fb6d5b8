# shellcheck shell=bash
# C: a CPU profile locks a node up. The agent is killed again and again, and finds other settings when it comes back.
# shellcheck source=scripts/incidents.d/lib.sh
source "$(dirname "$0")/lib.sh"

# Reads a status file of /proc, and prints the CPUs that it allows, as in 0,1,2,3.
cpus() {
  sed -n 's/^Cpus_allowed_list:\s*//p' |
    jq -Rr 'split(",") | map(split("-") | map(tonumber) | range(.[0]; .[-1] + 1)) | join(",")'
}
cpus_of() { kubectl exec "$1" -- cat /proc/1/status | cpus; }

all=$(cpus </proc/self/status)
[[ $all == *,* ]] || die "pinning takes two CPUs, and there is only $all"
first=${all%%,*} but_first=${all#*,} last=${all##*,} but_last=${all%,*}
config=$(sandbox status -o json | jq -r .folder)/config/node.d/incident.conf

# static RESERVED ISOLATED STRICT sets the static CPU policy: by a profile for our agent, and by a file for kubelet.
static() {
  local given=(--arg reserved "$1" --arg isolated "$2" --argjson options "{\"strict-cpu-reservation\": \"$3\"}")
  if [[ $side == ours ]]; then
    jq -n "${given[@]}" '{apiVersion: "performance.openshift.io/v2", kind: "PerformanceProfile",
      metadata: {name: "incident",
        annotations: {"kubeletconfig.experimental": {cpuManagerPolicyOptions: $options} | tojson}},
      spec: {cpu: {$reserved, $isolated}, nodeSelector: {"node-role.kubernetes.io/worker": ""}}}' | kubectl apply -f -
  else
    jq -n "${given[@]}" '{apiVersion: "kubelet.config.k8s.io/v1beta1", kind: "KubeletConfiguration",
      cpuManagerPolicy: "static", reservedSystemCPUs: $reserved, cpuManagerPolicyOptions: $options}' >"$config"
  fi
}

no_policy() { if [[ $side == ours ]]; then kubectl delete performanceprofile incident; else rm "$config"; fi; }

agent_exits() { sandbox status -o json | jq .parts.node.restarts; }
keeps_exiting() { (($(agent_exits) >= exits_before + 3)); }
runs_on() { is_ready node/node0 && [[ $(cpus_of "$1") == "$2" ]]; }
has_settled() { runs_on "$@" || keeps_exiting; }

# Starts the agent. It is back once the node is Ready, and a new pod runs on the CPUs that it should share.
comes_back() {
  local name=witness-$((++witnesses))
  exits_before=$(agent_exits)
  sandbox start-part node --program "$side" --no-wait || die "can't start the agent"
  pod "$name" || die "can't create a pod"
  within 120 has_settled "$name" "$1" && runs_on "$name" "$1" 2>&1
}

# crash NAME SHARED_CPUS [CHANGE...] kills the agent, runs the command CHANGE, and reports whether the node comes back.
crash() {
  local state=Ready
  sandbox stop-part node --kill
  "${@:3}"
  if ! comes_back "$2"; then
    # It counts as this incident's lock-up only if deleting kubelet's checkpoint cures it.
    sandbox stop-part node --kill
    state="not back"
    if rm /var/lib/kubelet/cpu_manager_state && comes_back "$2"; then state="locked up"; fi
  fi
  figure "$1" "$state" test "$state" = Ready
  [[ $state != "not back" ]] || die "the agent's log ends: $(tail -n 5 "$logs/node.log")"
}

witnesses=0
for side in ours upstream; do
  sandbox stop-part node
  static "$first" "$but_first" true
  comes_back "$but_first" || die "strict reservation didn't come into force: $(tail -n 5 "$logs/node.log")"
  crash "The node after kill -9 under strict reservation" "$but_first"
  crash "After kill -9 and another reserved CPU" "$but_last" static "$last" "$but_last" true
  # On two CPUs, strict reservation leaves none to pin.
  crash "After kill -9 and the end of strict reservation" "$all" static "$last" "$but_last" false

  pod "pinned-$side" 'main.resources.limits = {cpu: "1", memory: "32Mi"}'
  await "the pinned pod" is_ready "pod/pinned-$side"
  own=$(cpus_of "pinned-$side")
  [[ $own != *,* ]] || die "the pod wasn't pinned: it has the CPUs $own"
  crash "After kill -9 with a pinned pod" "$(tr , '\n' <<<"$all" | grep -vx "$own" | paste -sd,)"
  if [[ $(cpus_of "pinned-$side") == "$own" ]]; then state=kept; else state=lost; fi
  figure "That pod's CPU" "$state" test "$state" = kept
  crash "After kill -9 and the end of the static policy" "$all" no_policy
  count=$(kubectl get pods -o json | jq '[.items[].status.containerStatuses[].restartCount] | add')
  figure "Containers that restarted in all this" "$count" test "$count" = 0
  kubectl delete pods --all
done
