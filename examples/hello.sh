#!/bin/bash
# Deploy hello.yaml, ask it for a page by its Service's name, and then run COMMAND if there is one.
#
#   sudo plimsoll sandbox -- examples/hello.sh [COMMAND...]
set -euo pipefail

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

show kubectl apply -f "$(dirname "${BASH_SOURCE[0]}")/hello.yaml"
show kubectl rollout status deployment/hello --timeout=120s
show kubectl get pods -o wide
# The Service gets its endpoints a moment after the pods are ready.
curl -fs --noproxy '*' --retry 20 --retry-delay 1 --retry-all-errors --max-time 2 -o /dev/null \
  http://hello.default.svc.cluster.local || echo "The Service doesn't answer yet." >&2
show kubectl exec deployment/hello -- wget -qO- http://hello
[[ ! -t 0 || $# == 0 ]] || printf '\nTry: kubectl get all, or kubectl logs deployment/hello. Leaving the shell ends the sandbox.\n'
exec "$@"
