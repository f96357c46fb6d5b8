# shellcheck shell=bash
# The tools folder. Each release of a program has a folder of its own in it, whose files are never replaced, so a running
# node keeps the programs that it started with. Links say which release the next start takes.
#
#   1.2.3/kube-apiserver     Kubernetes' folders are named after their version alone
#   etcd-3.5.16/bin/etcd
#   etcd                     a link to that program
#   .etcd-3.5.30             a link to the release that we got when we wanted this one

# shellcheck source=scripts/common.sh
[[ ${tools:-} ]] || source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

# Prints the programs of a release. Kubernetes' folder counts as complete once it has the last.
programs_of() {
  case $1 in
    kubernetes) echo kube-apiserver kube-controller-manager kube-scheduler kubelet kubectl kube-proxy ;;
    containerd) echo containerd containerd-shim-runc-v2 ctr ;;
    etcd) echo etcd etcdctl etcdutl ;;
    cni) echo bridge host-local loopback portmap ;;
    openshift) echo oc ;;
    *) echo "$1" ;;
  esac
}

# Runs a command that changes the tools folder, as root only if it has to.
in_tools() {
  if mkdir -p "$tools" 2>/dev/null && [[ -w $tools ]]; then "$@"; else as_root "$@"; fi
}

# place FOLDER FILES... installs files into a folder, each atomically, and leaves those that are there already.
place() {
  local file
  for file in "${@:2}"; do
    [[ ! -e $1/${file##*/} ]] || continue
    in_tools install -D -m 755 "$file" "$1/.draft-$$"
    sync "$1/.draft-$$"
    in_tools mv "$1/.draft-$$" "$1/${file##*/}"
  done
}

# link TARGET NAME replaces a link in the tools folder, atomically.
link() {
  in_tools ln -sfnT "$1" "$tools/.link-$$"
  in_tools mv -T "$tools/.link-$$" "$tools/$2"
}

# Prints the newest version of Kubernetes that is installed, of the minor or patch $1.
installed_kubernetes() {
  local file
  for file in "$tools/$1"{,.*}/kube-proxy; do
    [[ ! -x $file ]] || basename "${file%/*}"
  done | sort -V | tail -n 1
}

# Whether the release NAME-VERSION, or the one that stands in for it, is installed.
has_release() {
  if [[ $1 == kubernetes-* ]]; then
    [[ $(installed_kubernetes "${1#*-}") && -e $tools/kubectl ]]
  else
    [[ -e $tools/.$1 ]]
  fi
}

# store FOLDER NAME VERSION installs what was fetched into FOLDER's bin/ and lib/.
store() {
  local files=() program
  if [[ $2 == kubernetes ]]; then
    for program in $(programs_of kubernetes); do files+=("$1/bin/$program"); done
    place "$tools/$3" "${files[@]}"
    return
  fi
  [[ ! -d $1/lib ]] || place "$tools/$2-$3/lib" "$1"/lib/*
  place "$tools/$2-$3/bin" "$1"/bin/*
}

# make_default NAME VERSION points the links at a release.
make_default() {
  local program
  case $1 in
    kubernetes) [[ -e $tools/kubectl && $2 != "$KUBERNETES_VERSION".* ]] || link "$2/kubectl" kubectl ;;
    cni) link "cni-$2/bin" cni ;;
    *) for program in $(programs_of "$1"); do link "$1-$2/bin/$program" "$program"; done ;;
  esac
}
