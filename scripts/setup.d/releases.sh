# shellcheck shell=bash
# Choosing where a release comes from: its makers if they can be reached, or else the first package that runs here.

# Prints where to look for packages of a program, best first. Debian's newest runc and crun need a newer C library.
package_sources() {
  case $1 in
    etcd | containerd | cni) echo sid trixie ;;
    crun) echo conda-forge sid trixie bookworm ;;
    *) echo conda-forge ;;
  esac
}

# Whether version $1 is before version $2.
is_before() { [[ $1 != "$2" && $(printf '%s\n' "$1" "$2" | sort -V | head -n 1) == "$1" ]]; }

# Prints the version of a program that a node would take now, if it is one that must not go back. An earlier etcd refuses
# the data, and an earlier containerd kills the containers.
version_in_use() {
  [[ $1 != @(etcd|containerd|runc|coredns) ]] ||
    { PATH=$PATH:/usr/local/sbin:/usr/sbin "$1" --version 2>/dev/null || true; } | grep -oE '[0-9]+\.[0-9]+\.[0-9]+' | sed -n 1p || true
}

# is_behind_the_machine NAME VERSION
is_behind_the_machine() { is_before "$2" "$(version_in_use "$1")"; }

# collect FOLDER NAME copies the release's programs from wherever they are in FOLDER to FOLDER/release/bin.
collect() {
  local program file
  mkdir -p "$1/release/bin"
  for program in $(programs_of "$2"); do
    file=$(find "$1" -name "$program" -xtype f -not -path '*/share/*' -not -path '*/etc/*' -not -path "$1/release/*" -print -quit)
    [[ $file ]] || continue
    ln -fL "$file" "$1/release/bin/$program" && chmod 755 "$1/release/bin/$program"
    [[ $file != "$1"/conda/* ]] || copy_conda_libraries "$file" "$1/release/lib"
  done
}

# Whether the release in FOLDER $1 has every program of $2, and this machine has the libraries that they need.
runs_here() {
  local program
  for program in $(programs_of "$2"); do
    [[ -x $1/release/bin/$program ]] || return
    [[ $(LD_LIBRARY_PATH=$1/release/lib ldd -r "$1/release/bin/$program" 2>&1) != *@(not found|undefined symbol)* ]] || return
  done
}

# try_source FOLDER NAME WANTED SOURCE fills FOLDER afresh, and fails unless it then holds a release that we can use.
try_source() {
  local spec="<=$3" version
  [[ $2 != kubernetes ]] || spec="=$3"
  rm -rf "$1" && mkdir "$1"
  case $4 in
    makers) from_makers "$1" "$2" "$3" ;;
    conda-forge) from_conda_forge "$1" "$2" "$spec" "$(realpath -m "${tools:?}")/.$2-$3" ;;
    *) from_debian "$1" "$2" "$4" ;;
  esac || return
  version=$(<"$1/version")
  [[ $2 != kubernetes || -z $(installed_kubernetes "$version") ]] || return 0
  # etcd's data can move by only one minor at a time, so a package must not choose the next.
  if [[ $2 == etcd && $version != "${3%.*}".* ]]; then
    say "Passing over etcd $version from $4: it isn't ${3%.*}"
    return 1
  fi
  if is_behind_the_machine "$2" "$version"; then
    say "Passing over $2 $version from $4: a later one is in use"
    return 1
  fi
  collect "$1" "$2"
  runs_here "$1" "$2" || { say "Passing over $2 $version from $4: it doesn't run on this machine"; return 1; }
}

# fetch_release WORK NAME WANTED
fetch_release() {
  local folder=$1/$2 sources=() source version
  [[ ${PLIMSOLL_SOURCE:-} == packages ]] || sources+=(makers)
  [[ ${PLIMSOLL_SOURCE:-} == makers ]] || read -ra sources <<<"${sources[*]} $(package_sources "$2")"
  for source in "${sources[@]}"; do
    try_source "$folder" "$2" "$3" "$source" || continue
    version=$(<"$folder/version")
    [[ ! -d $folder/release ]] || store "$folder/release" "$2" "$version"
    make_default "$2" "$version"
    [[ $2 == kubernetes ]] || link "$2-$version" ".$2-$3"
    report "$2" "$version" "$3" "$source"
    rm -rf "$folder"
    return
  done
  keep_what_is_there "$2" "$3" || die "cannot get $2 $3 from: ${sources[*]}"
}

# keep_what_is_there NAME WANTED fails if a node would lack the program. The next set-up tries to get it again.
keep_what_is_there() {
  local version
  case $1 in
    kubernetes) version=$(installed_kubernetes "$2") && [[ $version ]] && make_default "$1" "$version" ;;
    crun) say "Going on without crun, which nothing uses by default" && return ;;
    *) version=$(version_in_use "$1") && [[ $version ]] ;;
  esac && say "Keeping $1 $version, since no later one can be had. We want $2"
}

# report NAME VERSION WANTED SOURCE
report() {
  local origin="Debian $4" remark=''
  [[ $4 != conda-forge ]] || origin=$4
  [[ $4 != makers ]] || origin="its makers"
  if [[ $1 == kubernetes ]]; then
    [[ $4 == makers || $3 == *.*.* ]] || remark=". Its makers may have a newer patch"
  elif is_before "$2" "$3"; then
    remark=", which is OLDER than the $3 that we want"
  fi
  say "$1 $2 from $origin$remark"
}

# fetch_earlier WORK NAME MINOR installs an earlier release for the tests, from the release of Debian that has it.
fetch_earlier() {
  local folder=$1/$2-$3 suite=bookworm version
  [[ $2-$3 != containerd-1.7 ]] || suite=trixie
  mkdir "$folder"
  from_debian "$folder" "$2" "$suite" || die "cannot get $2 $3 from Debian $suite"
  version=$(<"$folder/version")
  [[ $version == "$3".* ]] || die "Debian $suite has $2 $version, and the tests need $3"
  collect "$folder" "$2"
  store "$folder/release" "$2" "$version"
  link "$2-$version" ".$2-$3"
  rm -rf "$folder"
}
