# shellcheck shell=bash
# What the scripts share. Source it.

# shellcheck source=scripts/versions.env
source "$(dirname "${BASH_SOURCE[0]}")/versions.env"
tools=${PLIMSOLL_TOOLS:-/usr/local/lib/plimsoll}
PATH=$tools:$PATH
sudo_options=()

say() { echo "==> $*" >&2; }

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    command -v sudo >/dev/null || die "this needs root, and there is no sudo: $*"
    sudo "${sudo_options[@]}" "$@"
  fi
}

need_cargo() {
  command -v cargo >/dev/null || PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
  command -v cargo >/dev/null || die "cargo is missing: install Rust from https://rustup.rs"
}

apt_install() {
  as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
    apt-get install -y -qq --no-install-recommends --no-remove "$@" >/dev/null
}

# For what only one script needs.
add_packages() {
  say "Will install with apt-get: $*"
  as_root apt-get update -qq >&2
  apt_install "$@"
}

# debian_apt FOLDER TYPE SUITE ARGS... runs apt-get on a suite of Debian that this machine needn't be running. TYPE is deb
# or deb-src. The lists are kept in FOLDER, so the system's stay as they are, and apt verifies their signatures.
debian_apt() {
  local folder=$1 keyring=/usr/share/keyrings/debian-archive-keyring.gpg mirror=${DEBIAN_MIRROR:-}
  local apt=(apt-get -qq -o "APT::Sandbox::User=$(id -un)" -o "Dir::Cache=$folder" -o "Dir::State::Lists=$folder/lists"
    -o "Dir::Etc::SourceList=$folder/sources.list" -o Dir::Etc::SourceParts=- -o Dir::State::status=/dev/null)
  if [[ ! -e $folder/updated ]]; then
    command -v apt-get >/dev/null || { say "There is no apt-get here"; return 1; }
    [[ -e $keyring ]] || { say "$keyring is missing: install the package debian-archive-keyring"; return 1; }
    # shellcheck disable=SC2016 # The field is apt's.
    [[ $mirror ]] || mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    mkdir -p "$folder/lists/partial" "$folder/archives/partial"
    echo "$2 [signed-by=$keyring target=Packages,Sources] ${mirror:-http://deb.debian.org/debian} $3 main" >"$folder/sources.list"
    "${apt[@]}" update --error-on=any || return
    touch "$folder/updated"
  fi
  "${apt[@]}" "${@:4}"
}

# binary_path FOLDER prints where Cargo puts the binary, given its folder in the target folder.
binary_path() {
  cargo metadata --no-deps --format-version 1 | sed 's|.*"target_directory":"\([^"]*\)".*|\1/'"$1"'/plimsoll|'
}

# build debug|release builds the binary, and prints its path. A release is static, so that it runs on any distribution.
build() (
  cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
  need_cargo
  say "Building"
  if [[ $1 == release ]]; then
    # With a target named, the flag doesn't reach the build's own macros, which can't be static.
    target=$(rustc --print host-tuple)
    RUSTFLAGS="${RUSTFLAGS:-} -C target-feature=+crt-static" cargo build --locked -p plimsoll --release --target "$target" || exit
    binary_path "$target/release"
  else
    cargo build --locked -p plimsoll || exit
    binary_path debug
  fi
)

# build_for_tests TARGETS... builds with clippy as the compiler, and makes the result the binary under test, whatever
# PLIMSOLL_BIN said. It always names the whole workspace: with -p, dependencies get other features and are built again.
build_for_tests() {
  export RUSTC_WORKSPACE_WRAPPER=$PWD/scripts/clippy-compiler
  cargo build --locked --workspace "$@"
  PLIMSOLL_BIN=$(binary_path debug)
  export PLIMSOLL_BIN
}

# run_tests ARGS... runs `cargo test` on what build_for_tests has built.
run_tests() {
  cargo test --locked --workspace --no-fail-fast --config "target.'cfg(unix)'.runner = 'scripts/test-runner'" "$@"
}

# Prints PLIMSOLL_BIN, or else the path of a fresh release build.
release_binary() {
  [[ ${PLIMSOLL_BIN:-} ]] || { build release; return; }
  [[ -f $PLIMSOLL_BIN && -x $PLIMSOLL_BIN ]] || die "$PLIMSOLL_BIN isn't a program"
  realpath -- "$PLIMSOLL_BIN"
}
