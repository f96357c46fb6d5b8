# shellcheck shell=bash
# Downloading a release from its makers. A function here fails if the download can't be had, and ends the script if a file
# doesn't have the checksum that they publish.

unreachable=' '

# get URL FILE. A host that didn't answer isn't asked again.
get() {
  local host=${1#*//} status=0
  host=${host%%/*}
  [[ $unreachable != *" $host "* ]] || return 1
  curl -fsSL --connect-timeout 10 --retry 1 -o "$2" "$1" 2>"$2.error" || status=$?
  ((status)) || return 0
  say "Cannot download $1: $(tail -n 1 "$2.error")"
  # These mean no such name, no connection, and no answer in time.
  [[ $status != @(6|7|28) ]] || unreachable+="$host "
  return 1
}

# download URL FILE SUMS. SUMS is the suffix of the checksum beside the file, or the name of a list in the same folder.
download() {
  local sums=$1$3 expected actual
  [[ $3 == .* ]] || sums=${1%/*}/$3
  get "$sums" "$2.sums" && get "$1" "$2" || return
  if [[ $3 == .* ]]; then
    expected=$(awk '{ print $1; exit }' "$2.sums")
  else
    expected=$(awk -v name="${1##*/}" '$2 == name || $2 == "*" name { print $1 }' "$2.sums")
    [[ $expected ]] || die "$sums doesn't list ${1##*/}"
  fi
  actual=$(sha256sum <"$2")
  [[ ${actual%% *} == "$expected" ]] || die "the checksum of $1 is ${actual%% *}, but ${expected:0:64} was published"
}

# download_archive URL FOLDER SUMS
download_archive() {
  download "$1" "$2/archive" "$3" || return
  tar -xzf "$2/archive" -C "$2" --no-same-owner || die "cannot unpack $1"
}

# from_makers FOLDER NAME VERSION puts the release's files somewhere in FOLDER, and its version in FOLDER/version.
from_makers() {
  local folder=$1 version=$3 mirror=${2^^}_MIRROR arch url program
  case $(uname -m) in
    x86_64) arch=amd64 ;;
    aarch64) arch=arm64 ;;
    *) return 1 ;;
  esac
  github() { echo "${!mirror:-https://github.com/$1/releases/download}"; }
  case $2 in
    kubernetes)
      url=${!mirror:-https://dl.k8s.io/release}
      if [[ $version != *.*.* ]]; then
        get "$url/stable-$version.txt" "$folder/newest" || return
        version=$(tr -d 'v[:space:]' <"$folder/newest")
        [[ $version =~ ^"$3"\.[0-9]+$ ]] || die "$url/stable-$3.txt names no patch of $3"
      fi
      [[ $(installed_kubernetes "$version") ]] || for program in $(programs_of kubernetes); do
        download "$url/v$version/bin/linux/$arch/$program" "$folder/$program" .sha256 || return
      done
      ;;
    etcd) download_archive "$(github etcd-io/etcd)/v$3/etcd-v$3-linux-$arch.tar.gz" "$folder" SHA256SUMS ;;
    containerd)
      download_archive "$(github containerd/containerd)/v$3/containerd-$3-linux-$arch.tar.gz" "$folder" .sha256sum
      ;;
    runc) download "$(github opencontainers/runc)/v$3/runc.$arch" "$folder/runc" runc.sha256sum ;;
    # Not every release of crun has this list. One without it comes from a package.
    crun) download "$(github containers/crun)/$3/crun-$3-linux-$arch" "$folder/crun" CHECKSUMS ;;
    cni) download_archive "$(github containernetworking/plugins)/v$3/cni-plugins-linux-$arch-v$3.tgz" "$folder" .sha256 ;;
    coredns) download_archive "$(github coredns/coredns)/v$3/coredns_$3_linux_$arch.tgz" "$folder" .sha256 ;;
    helm) download_archive "${!mirror:-https://get.helm.sh}/helm-v$3-linux-$arch.tar.gz" "$folder" .sha256 ;;
    openshift)
      url=${!mirror:-https://mirror.openshift.com/pub/openshift-v4}/$(uname -m)/clients/ocp/$3
      download_archive "$url/openshift-client-linux-$3.tar.gz" "$folder" sha256sum.txt
      ;;
  esac || return
  echo "$version" >"$folder/version"
}
