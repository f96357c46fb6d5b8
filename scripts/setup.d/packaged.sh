# shellcheck shell=bash
# Unpacking a release from Debian's or conda-forge's packages. Nothing is installed from them. apt holds a package to its
# suite's signed index, and micromamba holds one to the digest in the channel's index.
#
# Each function puts the release's files somewhere in FOLDER, and its version in FOLDER/version.

# Prints the names of the packages that make up a release.
debian_packages() {
  case $1 in
    etcd) echo etcd-server etcd-client ;;
    cni) echo containernetworking-plugins ;;
    *) echo "$1" ;;
  esac
}

# from_debian FOLDER NAME SUITE takes whichever version the suite has now. The suite's lists are kept beside FOLDER.
from_debian() {
  local packages package
  read -ra packages < <(debian_packages "$2")
  (cd "$1" && debian_apt "${1%/*}/apt-$3" deb "$3" download "${packages[@]}") || return
  for package in "$1"/*.deb; do dpkg-deb --extract "$package" "$1" || return; done
  dpkg-deb --field "$package" Version | sed -E 's/^[0-9]+://; s/[^0-9.].*//' >"$1/version"
}

# from_conda_forge FOLDER NAME SPEC PREFIX, where SPEC is such as =1.2 or <=1.2.3. The programs will look for their
# libraries in PREFIX/lib. Left alone, they would look in FOLDER, whose name any user could take once it is gone.
from_conda_forge() {
  local micromamba=${PLIMSOLL_MICROMAMBA-$(command -v micromamba || true)} specs record
  [[ $micromamba ]] || { say "There is no micromamba to fetch $2 from conda-forge"; return 1; }
  case $2 in
    kubernetes) specs=(kubernetes-{server,node,client}) ;;
    openshift) specs=(openshift-cli) ;;
    helm) specs=(kubernetes-helm) ;;
    *) specs=("$2") ;;
  esac
  "$micromamba" create -y -q -p "$1/conda" --relocate-prefix "$4" --override-channels -c conda-forge "${specs[@]/%/$3}" \
    >/dev/null || return
  record=$(basename "$1/conda/conda-meta/${specs[0]}"-[0-9]*.json)
  record=${record#"${specs[0]}"-}
  echo "${record%%-*}" >"$1/version"
}

# Copies the libraries that the program $1 takes from its conda environment into the folder $2.
copy_conda_libraries() {
  local library
  while read -r library; do
    mkdir -p "$2" && cp -L "$library" "$2/"
  done < <(LD_LIBRARY_PATH=${1%/bin/*}/lib ldd "$1" 2>/dev/null | sed -nE 's|.* => (/.*/conda/.*) \(0x.*|\1|p')
}
