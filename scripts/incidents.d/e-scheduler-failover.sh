# shellcheck shell=bash
# E: the scheduler floods its log, and leaders fail over. Small nodes fill up while the control plane is hurt.
# shellcheck source=scripts/incidents.d/lib.sh
source "$(dirname "$0")/lib.sh"

nodes=$2 pods=$(($2 * 125))
simulated=(nodes -l plimsoll.io/simulated)

leads() { [[ $(lease "$2" holderIdentity) == "$1"_* ]]; }
has_nodes() { (($(kubectl get "${simulated[@]}" -o name | wc -l) == nodes)); }
scheduler_lines() { cat "$logs"/node[01]/scheduler.log | wc -l; }

# Counts the pods that the two load runs have finished with, from their last lines of progress.
settled() {
  awk -F/ '/^[0-9]+\/[0-9]+ pods/ {last[FILENAME] = $1} END {for (run in last) sum += last[run]; print sum + 0}' \
    "$logs"/load-[12].log
}

# fill_to COUNT waits until that many pods have settled. It fails if a run ends, or none settles for three minutes.
fill_to() {
  local count before=-1 since
  while count=$(settled) && ((count < $1)); do
    if ((count != before)); then
      before=$count since=$SECONDS
      ((count * 10 / pods == tenth)) || say "$count of $pods pods"
      tenth=$((count * 10 / pods))
    fi
    (($(jobs -rp | wc -l) == 2 && SECONDS - since < 180)) || return 1
    sleep 1
  done
}

for node in node0 node1; do
  # The full size may pass etcd's usual 2 GiB.
  sandbox stop-part etcd --node "$node"
  sandbox start-part etcd --node "$node" --arg=--quota-backend-bytes=$((8 << 30))
  # No pod may be bound before the nodes have the incident's size. Simulated pods take no traffic.
  for part in scheduler proxy dns; do sandbox stop-part "$part" --node "$node"; done
done
for server in 192.0.2.{1,2}; do
  await "the API server at $server" kubectl --server "https://$server:6443" get --raw /readyz
done
sandbox stop-part controllers --node node1
await "node0's controllers to lead" leads node0 kube-controller-manager
sandbox start-part controllers --node node1

# A load run ends if a create gets no answer, so both use the API server that is never killed.
kubectl config view --raw --flatten -o json | jq '.clusters[0].cluster.server = "https://192.0.2.1:6443"' >/run/kubeconfig
export KUBECONFIG=/run/kubeconfig
say "filling $nodes nodes with $pods pods"
# The runs wait a day for their churn. That keeps them from deleting the pods before those are counted.
both=(--concurrency 10 --churn 1 --churn-delay 86400 --timeout 86400 --history /dev/null)
# At this rate the namespaces' 3,500 objects take a minute, so the faults fall within the filling on any machine.
plimsoll load master-vertical --simulated-nodes 6 --namespaces 125 --rate 58 "${both[@]}" >"$logs/load-1.log" 2>&1 &
plimsoll load custom "$(dirname "$0")/fill.yaml" --simulated-nodes $((nodes - 6)) --iterations $((5 * (nodes - 6))) \
  --iterations-per-namespace 5 "${both[@]}" >"$logs/load-2.log" 2>&1 &
await "the simulated nodes" has_nodes
kubectl get "${simulated[@]}" -o json | kubectl patch -f - --subresource status --type merge \
  --patch "$(jq -n '{cpu: "1", memory: "3975618560"} | {status: {capacity: ., allocatable: .}}')"
pod too-big '.spec += {nodeSelector: {"plimsoll.io/simulated": "true"}, tolerations: [{operator: "Exists"}]}
  | main.resources.requests.cpu = "2"'

lines=$(scheduler_lines) tenth=0
sandbox start-part scheduler --node node0
await "node0's scheduler to lead" leads node0 kube-scheduler
sandbox start-part scheduler --node node1
scheduler=$(lease kube-scheduler leaseTransitions) controllers=$(lease kube-controller-manager leaseTransitions)

fill_to $((pods / 4)) || die "the load stopped before any fault: $(tail -n 3 "$logs"/load-[12].log)"
say "killing both leaders, on node0"
for part in scheduler controllers; do sandbox stop-part "$part" --node node0 --kill; done
for name in kube-scheduler kube-controller-manager; do await "node1 to take $name" leads node1 "$name"; done
for part in scheduler controllers; do sandbox start-part "$part" --node node0; done
if fill_to $((pods / 2)); then
  say "killing the API server of the new leaders, on node1"
  sandbox stop-part apiserver --node node1 --kill
  killed_at=$(settled)
  ((killed_at < pods)) || die "the load was over before the API server was killed"
  figure "Pods Ready when the leaders' API server was killed" "$killed_at"
  fill_to "$pods" || say "the load stopped: $(tail -n 3 "$logs"/load-[12].log)"
else
  figure "Pods Ready when the leaders' API server was killed" "the load stopped before" false
fi

# The API server's table of the pods is far smaller than their JSON.
kubectl get pods -A -l plimsoll.io/load --no-headers -o wide | awk '{print $8, $3}' >/run/pods
count=$(awk '$2 == "1/1"' /run/pods | wc -l)
figure "Pods Ready at the end, of $pods on $nodes nodes" "$count" test "$count" = "$pods"
read -r fewest most < <(awk -v nodes="$nodes" '$1 != "<none>" {on[$1]++}
  END {for (node in on) print on[node]; for (empty = length(on); empty < nodes; empty++) print 0}' /run/pods |
  sort -n | sed -n '1p;$p' | paste -s)
figure "Pods on a node" "$fewest to $most" test $((most - fewest)) -le 2
count=$(($(scheduler_lines) - lines))
figure "Lines that the two schedulers logged" "$count" test "$count" -lt 100
count=$(kubectl get events --field-selector involvedObject.name=too-big -o name | wc -l)
# Each of the two leaders may create one event for it.
figure "Events for a pod that fits nowhere" "$count" test "$count" -ge 1 -a "$count" -le 2
count=$(($(lease kube-scheduler leaseTransitions) - scheduler))
figure "Changes of the leading scheduler, of which one was forced" "$count" test "$count" = 1
if [[ $side == ours ]]; then
  count=$(($(lease kube-controller-manager leaseTransitions) - controllers))
  figure "Changes of the leading controller manager, of which one was forced" "$count" test "$count" = 1
fi
