# shellcheck shell=bash
# B: rotation restarts the control plane. Certificates renew, and then the API server is away for longer than a lease.
# shellcheck source=scripts/incidents.d/lib.sh
source "$(dirname "$0")/lib.sh"

outage=20

# Prints the fewest renewals that any short-lived certificate has had since the first call.
renewals() {
  local node
  for node in node0 node1; do
    on "$node" plimsoll certs -o json |
      jq -c --arg node "$node" '.[] | select(.renews and .name != "apiserver-node-client") | [$node, .name, .expires]'
  done >>/run/certificates
  jq --slurp 'unique | group_by(.[:2]) | map(length - 1) | min' /run/certificates
}

# restarts NODE counts the restarts of its parts, also those that the host made on purpose.
restarts() { on "$1" plimsoll status -o json | jq '.restarts | length'; }

# exits PART counts how often it has ended on the control plane without being asked to.
exits() { on node0 plimsoll status -o json | jq --arg part "$1" '.parts[$part].restarts'; }

# After two renewals, the first certificates have expired.
have_renewed_twice() { (($(renewals) >= 2)); }

# A Deployment becomes available only if the controllers, the scheduler and an agent all work.
is_available() { [[ $(kubectl get deployment "$1" -o 'jsonpath={.status.availableReplicas}') == 1 ]]; }
works() {
  kubectl create deployment "$1" --image plimsoll.local/pause:1 >/dev/null
  if within 120 is_available "$1" >/dev/null; then echo Ready; else echo "not Ready"; fi
}

[[ $(works before) == Ready ]] || die "the cluster runs no pod"

# Upstream's programs would keep an expired certificate for minutes, so a sandbox refuses them such short ones.
if [[ $side == ours ]]; then
  say "waiting for two renewals"
  within 150 have_renewed_twice || true
  count=$(renewals)
  figure "Renewals of every one-minute certificate, at least" "$count" test "$count" -ge 2
  containers=$(kubectl get pods -A -o json | jq '[.items[].status.containerStatuses[]?.restartCount] | add')
  first=$(restarts node0) second=$(restarts node1)
  count=$((first + second + containers))
  figure "Restarts of parts and containers meanwhile" "$count" test "$count" = 0
fi

scheduler=$(exits scheduler) controllers=$(exits controllers)
say "the API server is away for $outage seconds"
sandbox stop-part apiserver --kill
sleep "$outage"
sandbox start-part apiserver
state=$(works after)

count=$(exits scheduler)
figure "The API server is away for $outage s: exits of the scheduler" $((count - scheduler)) test "$count" = "$scheduler"
count=$(exits controllers)
figure "Exits of the controller manager" $((count - controllers)) test "$count" = "$controllers"
figure "A new Deployment afterwards" "$state" test "$state" = Ready
