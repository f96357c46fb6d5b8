# shellcheck shell=bash
# What comes from the machine's own distribution. These functions use the caller's install, unpack, tests and work.
# shellcheck disable=SC2154

have() { PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin command -v "$1" >/dev/null; }
have_static_busybox() { have busybox && ! ldd "$(command -v busybox)" >/dev/null 2>&1; }

find_missing_packages() {
  local pair pairs=(cc:gcc nft:nftables iptables:iptables ip:iproute2 slirp4netns:slirp4netns curl:curl)
  [[ -z $tests ]] || pairs+=(shellcheck:shellcheck openssl:openssl htpasswd:apache2-utils debugfs:e2fsprogs)
  for pair in "${pairs[@]}"; do have "${pair%:*}" || install+=("${pair#*:}"); done
  for pair in /usr/include/stdio.h:libc6-dev /etc/ssl/certs/ca-certificates.crt:ca-certificates \
    /usr/share/keyrings/debian-archive-keyring.gpg:debian-archive-keyring; do
    [[ -e ${pair%:*} ]] || install+=("${pair#*:}")
  done
  # Installing these would replace the system's busybox, or start a service, now and at every boot. So only their
  # programs are taken out of the packages.
  have_static_busybox || unpack+=(busybox-static)
  if [[ $tests ]]; then
    have docker-registry || unpack+=(docker-registry)
    { have prometheus && have promtool; } || unpack+=(prometheus)
  fi
}

install_packages() {
  local package programs
  have apt-get || die "there is no apt-get here. Install these yourself: ${install[*]} ${unpack[*]}"
  as_root apt-get update -qq
  ((${#install[@]} == 0)) || apt_install "${install[@]}"
  ((${#unpack[@]})) || return 0
  # Debian 12's prometheus holds promtool, and later releases package it apart.
  if [[ ${unpack[*]} == *prometheus* ]] && apt-cache show promtool 2>/dev/null | grep '^Package:' >/dev/null; then
    unpack+=(promtool)
  fi
  mkdir "$work/debs"
  (cd "$work/debs" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "${unpack[@]}")
  for package in "$work"/debs/*.deb; do dpkg-deb --extract "$package" "$work/unpacked"; done
  mapfile -t programs < <(find "$work/unpacked" -type f -path '*/bin/*' -perm -u+x)
  place "$tools" "${programs[@]}"
}
