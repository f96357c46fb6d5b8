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
