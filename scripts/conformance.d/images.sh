# shellcheck shell=bash
# Makes stand-ins for the images that the selected tests name, as images/open.tar and images/locked.tar in the
# current folder, one for each registry. The suite must have been built there.

# shellcheck source=scripts/conformance.d/registries.sh
source "$(dirname "${BASH_SOURCE[0]}")/registries.sh"

# Each layer_NAME fills the empty folder $1.

layer_pause() { cc -static -O2 -s -o "$1/pause" source/build/pause/linux/pause.c; }

layer_busybox() {
  local applet
  mkdir -p "$1"/{bin,etc,home,root,usr/sbin,var}
  mkdir -m 1777 "$1/tmp"
  cp "$(command -v busybox)" "$1/bin/busybox"
  for applet in $(busybox --list); do [[ $applet == busybox ]] || ln -s busybox "$1/bin/$applet"; done
  printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/home:/bin/false >"$1/etc/passwd"
  printf '%s\n' root:x:0: nogroup:x:65534: >"$1/etc/group"
}

# The network tests need more than busybox's applets, so these are the host's programs, with their libraries.
layer_network() {
  local program path library
  mkdir -p "$1"/{bin,etc,usr/bin}
  for program in bash curl dig getent ip nc.openbsd ss; do
    path=$(PATH=/usr/bin:/bin:/usr/sbin:/sbin command -v "$program") || die "the system has no $program"
    cp "$path" "$1/usr/bin/${program%.openbsd}"
    for library in $(ldd "$path" | grep -o '/[^ ]*'); do install -D "$library" "$1$library"; done
  done
  # Debian's busybox, as a shell, would run its own nc and ip whatever PATH says.
  ln -s /usr/bin/bash "$1/bin/sh"
  ln -s /usr/bin/bash "$1/bin/bash"
  echo 'hosts: files dns' >"$1/etc/nsswitch.conf"
}

layer_agnhost() {
  cp bin/agnhost source/test/images/agnhost/porter/localhost.{crt,key} "$1"
  ln -s agnhost "$1/agnhost-2"
  mkdir "$1/uploads"
}

layer_coredns() { cp "$(command -v coredns)" "$1"; }
layer_nautilus() { cp source/test/images/nautilus/html/data.json "$1"; }
layer_setuid() { install -D -m 6755 bin/nonewprivs "$1/usr/local/bin/nnp"; }

# The tests move these pages away to fail a probe, and look for this text.
web_page() { install -D -m 644 /dev/stdin "$1/index.html" <<<'<html><body><h1>It works!</h1></body></html>'; }
layer_httpd() { web_page "$1/usr/local/apache2/htdocs"; }
layer_nginx() { web_page "$1/usr/share/nginx/html"; }

# Prints the configuration of busybox's web server on the folder $1. As process 1 it would ignore SIGTERM.
web_server() { printf '"Cmd": ["sh", "-c", "trap exit TERM; httpd -f -p 80 -h %s & wait"]' "$1"; }

# Adds an image to the unpacked archive $1: its name is $2, its layers $3, and $4 holds members of its configuration.
add_image() {
  local archive=$1 name=$2 layer layers files=() digests=() config=${2//[:\/]/_}.json
  read -ra layers <<<"$3"
  mkdir -p "$archive"
  for layer in "${layers[@]}"; do
    if [[ ! -e $archive/$layer.tar ]]; then
      mkdir images/layer
      "layer_$layer" images/layer
      tar -cf "$archive/$layer.tar" --owner=0 --group=0 --numeric-owner --mode=a+rX -C images/layer .
      rm -r images/layer
    fi
    files+=("\"$layer.tar\"")
    digests+=("\"sha256:$(sha256sum "$archive/$layer.tar" | cut -d' ' -f1)\"")
  done
  # Without the label, images that differ only in name would be one image to the runtime.
  cat >"$archive/$config" <<EOF
{
  "os": "linux", "architecture": "$(dpkg --print-architecture)",
  "config": {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], "Labels": {"stands-in-for": "$name"}, $4},
  "rootfs": {"type": "layers", "diff_ids": [$(IFS=, && echo "${digests[*]}")]}
}
EOF
  echo "{\"RepoTags\": [\"$name\"], \"Config\": \"$config\", \"Layers\": [$(IFS=, && echo "${files[*]}")]}" >>"$archive.entries"
}

open_image() { add_image images/open "$open_registry/$1" "${@:2}"; }

need_network_programs() {
  local packages=()
  [[ -x /usr/bin/dig ]] || packages+=(bind9-dnsutils)
  [[ -x /bin/nc.openbsd ]] || packages+=(netcat-openbsd)
  ((${#packages[@]} == 0)) || add_packages "${packages[@]}"
}

build_images() {
  local shell='"Cmd": ["sh"]' name archive
  need_network_programs
  say "Making the images"
  rm -rf images

  open_image pause:3.2 pause '"Entrypoint": ["/pause"]'
  open_image busybox:1.29 busybox "$shell"
  open_image nonewprivs:1.0 'busybox setuid' '"Cmd": ["nnp"]'
  open_image jessie-dnsutils:1.0 'busybox network coredns' "$shell"
  open_image agnhost:2.21 'busybox network agnhost' '"Entrypoint": ["/agnhost"], "Cmd": ["pause"]'
  open_image nautilus:1.0 'busybox network agnhost nautilus' '"Entrypoint": ["/agnhost"], "Cmd": ["test-webserver"]'
  for name in httpd:2.4.{38,39}-alpine; do open_image "$name" 'busybox httpd' "$(web_server /usr/local/apache2/htdocs)"; done
  for name in nginx:1.{14,15}-alpine; do open_image "$name" 'busybox nginx' "$(web_server /usr/share/nginx/html)"; done
  add_image images/locked "$locked_registry/alpine:3.7" busybox "$shell"

  for archive in open locked; do
    echo "[$(paste -sd, "images/$archive.entries")]" >"images/$archive/manifest.json"
    (cd "images/$archive" && tar -cf "../$archive.tar" -- *)
    rm -r "images/$archive" "images/$archive.entries"
  done
}
