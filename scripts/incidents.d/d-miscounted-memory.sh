# shellcheck shell=bash
# D: a sleeping pod shows gigabytes. Its probe looks up files that aren't there, and the kernel caches each miss.
# shellcheck source=scripts/incidents.d/lib.sh
source "$(dirname "$0")/lib.sh"

# kubelet serves a sample that may be 20 seconds old.
is_sampled() {
  memory=$(kubectl get --raw '/api/v1/nodes/node0/proxy/stats/summary?only_cpu_and_memory=true' |
    jq -e --arg name "$side" --argjson since "$1" \
      '.pods[] | select(.podRef.name == $name).containers[0].memory | select((.time[:19] + "Z" | fromdate) > $since)')
}

is_shown() { shown=$(kubectl top pod "$side" --no-headers | awk '{print $3 + 0}'); }

measure() {
  say "a probe looks up a million missing files"
  pod "$side" '.spec.volumes = [{name: "data", emptyDir: {}}] | main += {
    volumeMounts: [{name: "data", mountPath: "/data"}],
    readinessProbe: {timeoutSeconds: 170, periodSeconds: 2, exec: {command: ["sh", "-ec",
      "cd /data; test -e done || seq 1000000 | xargs rm -f; touch done"]}}}'
  await "the probe" is_ready "pod/$side"
  await "a sample" is_sampled "$EPOCHSECONDS"
  await "kubectl top" is_shown
  charged=$(jq '.usageBytes / 1048576 | floor' <<<"$memory")
  ((charged >= 50)) || die "the kernel kept only $charged MiB of the lookups, so there is nothing to miscount"
  figure "A sleeping pod after a million failed lookups: charged by the kernel (MiB)" "$charged"
  figure "Shown by \`kubectl top\` (MiB)" "$shown" test "$shown" -lt 10
  kubectl delete pod "$side"
}

measure
use_upstreams_agent
measure
