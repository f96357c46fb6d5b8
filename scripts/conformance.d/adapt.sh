# shellcheck shell=bash
# Every change that we make to the 1.20 suite in source/. docs/conformance.md lists them too.

# Applies each sed expression to the file $1 of the suite. One that changes nothing is an error.
edit() {
  local file=source/$1 expression
  for expression in "${@:2}"; do
    sed -E "$expression" "$file" >"$file.edited"
    if cmp -s "$file" "$file.edited"; then die "this edit changes nothing in $file: $expression"; fi
    mv "$file.edited" "$file"
  done
}

adapt_suite() {
  # The package lacks the generated copy of the manifests. The tests find them in the source tree as well.
  edit test/e2e/e2e_test.go '\|e2e/generated"|d' '/BindataFileSource/,/\}\)/d'

  # We select nothing from these, and they slow the build and the start of each test.
  edit test/e2e/e2e.go '\|_ ".*/providers/|d'
  edit test/e2e/e2e_test.go '\#_ ".*/e2e/(autoscaling|cloud|instrumentation|lifecycle|storage/external|ui|windows)#d'
  rm source/test/e2e/storage/{csi,in_tree}_volumes.go

  # Service accounts have had no token Secret since 1.24, so nothing may wait for one. The authority that a pod must
  # find beside its token is now the one in the namespace's ConfigMap.
  edit test/e2e/framework/util.go 's/len\(t\.Secrets\) > 0/t.Name != ""/'
  edit test/e2e/auth/service_accounts.go \
    '/should mount an API token/,/testcases :=/{/retry loop/,/^\t\t\}\)\)/d}' \
    '/ExpectEqual\(mountedCA/i\
      published, err := f.ClientSet.CoreV1().ConfigMaps(sa.Namespace).Get(context.TODO(), "kube-root-ca.crt", metav1.GetOptions{})\
      framework.ExpectNoError(err)\
      rootCAContent = published.Data["ca.crt"]'

  # The tests find a DaemonSet's revision by its bytes, and 1.34 leaves a template's empty creationTimestamp out.
  edit pkg/controller/daemon/update.go \
    '/template\[".patch"\]/a delete(template["metadata"].(map[string]interface{}), "creationTimestamp")'

  # kubectl exec now refuses a command that doesn't follow "--".
  edit test/e2e/kubectl/kubectl.go '/"exec", /{/"--"/!s/, "(echo|cat|sh)"/, "--"&/}'

  # A kernel that runs a sandbox has bridges, but may lack dummy links. Adding either needs CAP_NET_ADMIN.
  edit test/e2e/common/privileged.go 's/"dummy"/"bridge"/'

  # A sandbox's /tmp is the host's, while its /run is its own. run-all makes this folder.
  edit test/e2e/common/host_path.go 's|"/tmp|"/run/conformance/tmp|'
}
