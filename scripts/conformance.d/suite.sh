# shellcheck shell=bash
# Builds Kubernetes' e2e suite in the current folder: its source in source/, its programs in bin/, and the names of
# all its tests in names.txt.

suite_release=bookworm
suite_tarball=kubernetes_1.20.5+really1.20.2.orig.tar.gz
suite_sha256=b83c0780efb182d928dc63d46488a847f161f04e40a94b96bf5247dd671ecdfc
suite_go=1.15

fetch_source() {
  say "Downloading $suite_tarball"
  mkdir -p apt
  (cd apt && debian_apt "$PWD" deb-src "$suite_release" source --download-only --tar-only kubernetes) ||
    die "cannot download $suite_tarball. Set DEBIAN_MIRROR to the URL of a mirror of Debian, or put the file into $PWD"
  mv "apt/$suite_tarball" . || die "$suite_release no longer has $suite_tarball"
  rm -rf apt
}

# Puts the Go that the suite was written for on PATH.
need_go() {
  local micromamba=${PLIMSOLL_MICROMAMBA-$(command -v micromamba || true)}
  [[ $(go version 2>/dev/null) != *" go$suite_go."* ]] || return 0
  if [[ ! -x go/bin/go ]]; then
    [[ $micromamba ]] ||
      die "this needs Go $suite_go. Put one from https://go.dev/dl on PATH, or install micromamba to have it fetched"
    say "Fetching Go $suite_go from conda-forge"
    "$micromamba" create -y -q -p "$PWD/go" --override-channels -c conda-forge "go-nocgo=$suite_go" >/dev/null ||
      die "micromamba couldn't get Go $suite_go. Put one from https://go.dev/dl on PATH"
  fi
  PATH=$PWD/go/bin:$PATH
  unset GOROOT
}

compile() (
  export GOCACHE=$PWD/go-cache GOPATH=$PWD/go-path GOENV=off GOFLAGS=-mod=vendor GOPROXY=off CGO_ENABLED=0
  local lean=(-gcflags all=-dwarf=false -ldflags '-s -w') bin=$PWD/bin
  cd source || exit
  go test -c -vet off "${lean[@]}" -o "$bin/e2e.test" ./test/e2e
  go build "${lean[@]}" -o "$bin/" ./test/images/agnhost ./test/images/nonewprivs
)

# A dry run reaches no cluster, and its JUnit report names every test.
write_names() {
  bin/e2e.test -ginkgo.dryRun -kubeconfig /dev/null -report-dir dry-run >dry-run.log 2>&1 ||
    die "the suite doesn't list its tests: see $PWD/dry-run.log"
  sed -nE 's/^ *<testcase name="([^"]*)".*/\1/p' dry-run/junit_01.xml |
    sed "s/&#34;/\"/g; s/&#39;/'/g; s/&lt;/</g; s/&gt;/>/g; s/&amp;/\&/g" | LC_ALL=C sort -u >names.txt
  rm -r dry-run dry-run.log
}

build_suite() {
  need_go
  [[ -e $suite_tarball ]] || fetch_source
  sha256sum --check --status <<<"$suite_sha256  $suite_tarball" ||
    die "the SHA-256 of $PWD/$suite_tarball isn't $suite_sha256. Delete the file to have it fetched again"
  say "Building the suite in $PWD"
  rm -rf source
  mkdir -p source bin
  tar -xzf "$suite_tarball" -C source --strip-components=1 --no-same-owner
  adapt_suite
  compile
  write_names
}
