# shellcheck shell=bash
# What the scripts share. Source it.

# shellcheck source=scripts/versions.env
source "$(dirname "${BASH_SOURCE[0]}")/versions.env"
tools=${PLIMSOLL_TOOLS:-/usr/local/lib/plimsoll/$KUBERNETES_VERSION}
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

# build debug|release builds the binary, and prints its path.
build() (
  cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
  need_cargo
  say "Building"
  cargo build --locked -p plimsoll --profile "${1/debug/dev}" || exit
  cargo metadata --no-deps --format-version 1 | sed 's|.*"target_directory":"\([^"]*\)".*|\1/'"$1"'/plimsoll|'
)

# Prints PLIMSOLL_BIN, or else the path of a fresh release build.
release_binary() {
  [[ ${PLIMSOLL_BIN:-} ]] || { build release; return; }
  [[ -f $PLIMSOLL_BIN && -x $PLIMSOLL_BIN ]] || die "$PLIMSOLL_BIN isn't a program"
  realpath -- "$PLIMSOLL_BIN"
}
