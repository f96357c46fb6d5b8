# shellcheck shell=bash
# The two registries on each node, which take the place of all that the suite knows. One asks for a password.

open_registry=localhost:5000
locked_registry=localhost:5001
registry_user=conformance
registry_password=only-in-the-sandbox

# Starts a registry at the address $1 until the sandbox ends, with the log $2 and further settings as NAME=VALUE.
start_registry() {
  local address=$1 log=$2 folder=/run/conformance/registry-${1#*:}
  printf '{version: 0.1, http: {addr: "127.0.0.1:%s"}, storage: {filesystem: {rootdirectory: %s}}}\n' \
    "${address#*:}" "$folder" >"$folder.yaml"
  env "${@:3}" docker-registry serve "$folder.yaml" >"$log" 2>&1 &
  until curl -s --noproxy '*' -o /dev/null "http://$address/v2/"; do
    kill -0 $! 2>/dev/null || die "the registry at $address didn't start: see $log"
    sleep 0.1
  done
}

# Pushes each image of the archive $1, through a namespace of containerd that the node doesn't see.
push_images() {
  local ctr=(ctr -n conformance images) image
  "${ctr[@]}" import --no-unpack "$1" >/dev/null
  for image in $("${ctr[@]}" list -q); do
    "${ctr[@]}" push --plain-http --user "$registry_user:$registry_password" "$image" >/dev/null
    "${ctr[@]}" delete "$image" >/dev/null
  done
}

# Serves the archives in the folder $1 on this node, with logs whose paths begin with $2.
serve_images() {
  local images=$1 logs=$2
  htpasswd -cbB /run/conformance/htpasswd "$registry_user" "$registry_password" 2>/dev/null
  start_registry "$open_registry" "$logs-open-registry.log"
  start_registry "$locked_registry" "$logs-locked-registry.log" \
    REGISTRY_AUTH_HTPASSWD_REALM=conformance REGISTRY_AUTH_HTPASSWD_PATH=/run/conformance/htpasswd
  push_images "$images/open.tar"
  push_images "$images/locked.tar"
}

# Writes the two files that tell the suite of the registries.
describe_registries() {
  local key login
  {
    for key in dockerLibrary e2e promoterE2e gc; do echo "${key}Registry: $open_registry"; done
    echo "gcAuthenticatedRegistry: $locked_registry"
    echo "invalidRegistry: localhost:1"
  } >/run/conformance/registries.yaml
  login=$(printf %s "$registry_user:$registry_password" | base64)
  echo "{\"auths\": {\"$locked_registry\": {\"auth\": \"$login\"}}}" >/run/conformance/pull-secret.json
}
