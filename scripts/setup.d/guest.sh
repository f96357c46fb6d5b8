# shellcheck shell=bash
# An emulated Debian machine, for the tests that need systemd and cgroup v2. Its packages are only unpacked.
#
#   guest-13/emulator/        QEMU, with the libraries and the loader that it needs
#   guest-13/root/            the guest's files
#   guest-13/kernel, initrd

guest_suite=trixie
guest_packages=(base-files base-passwd libc-bin bash dash coreutils diffutils findutils grep mawk sed mount util-linux procps kmod
  systemd systemd-sysv dbus iproute2 iptables nftables busybox-static)

# unpack_with_dependencies WORK FOLDER PACKAGES...
unpack_with_dependencies() {
  local apt=$1/apt-$guest_suite package
  debian_apt "$apt" deb "$guest_suite" install -y --download-only --no-install-recommends "${@:3}" >/dev/null
  mkdir -p "$2"/usr/{bin,sbin,lib,lib64}
  for package in bin sbin lib lib64; do ln -s "usr/$package" "$2/$package"; done
  for package in "$apt"/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x -C "$2" --keep-directory-symlink --no-same-owner \
      --exclude=./usr/share/{doc,info,locale,man} --exclude=./{bin,sbin,lib,lib64}
    rm "$package"
  done
}

# guest_kmod ROOT COMMAND ARGS... runs the guest's depmod or modprobe on this machine.
guest_kmod() {
  local libraries=$1/usr/lib/x86_64-linux-gnu
  "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" --argv0 "$2" "$1/usr/bin/kmod" "${@:3}"
}

# add_kernel WORK FOLDER. The kernel's package is taken alone, since it depends on tools that would make an initrd.
add_kernel() {
  local apt=$1/apt-$guest_suite root=$2/root image release module
  (cd "$1" && debian_apt "$apt" deb "$guest_suite" download linux-image-cloud-amd64)
  image=$(dpkg-deb --field "$1"/linux-image-cloud-amd64_*.deb Depends | grep -o 'linux-image-[^ ,]*')
  (cd "$1" && debian_apt "$apt" deb "$guest_suite" download "$image")
  dpkg-deb --extract "$1/$image"_*.deb "$1/kernel"
  release=${image#linux-image-}
  mv "$1/kernel/boot/vmlinuz-$release" "$2/kernel"
  mv "$1/kernel/usr/lib/modules" "$root/usr/lib/"
  guest_kmod "$root" depmod --basedir "$root" "$release"

  # The guest has no udev, so the drivers of its devices are loaded here.
  mkdir -p "$1"/initrd/{dev,disk}
  cp "$root/usr/bin/busybox" "$1/initrd/"
  {
    echo '#!/busybox sh'
    while read -r module; do
      "$root/usr/bin/busybox" xzcat "$module" >"$1/initrd/$(basename "$module" .xz)"
      echo "/busybox insmod /$(basename "$module" .xz)"
    done < <(guest_kmod "$root" modprobe --dirname "$root" --set-version "$release" --show-depends --all \
      virtio_pci virtio_blk virtio_net virtio_rng ext4 | awk '$1 == "insmod" && !listed[$2]++ { print $2 }')
    echo '/busybox mount -t devtmpfs dev /dev && /busybox mount -t ext4 /dev/vda /disk'
    echo 'exec /busybox switch_root /disk /sbin/init'
  } >"$1/initrd/init"
  chmod +x "$1/initrd/init"
  (cd "$1/initrd" && find . | ./busybox cpio -o -H newc 2>/dev/null) >"$2/initrd"
}

# Does to the root $1 what its packages' scripts would have, as far as a node needs it.
configure_guest() {
  cp "$1/usr/share/base-passwd/passwd.master" "$1/etc/passwd"
  cp "$1/usr/share/base-passwd/group.master" "$1/etc/group"
  ln -s mawk "$1/usr/bin/awk"
  ln -s xtables-nft-multi "$1/usr/sbin/iptables"
  rm -rf "$1/var/run" && ln -s /run "$1/var/run"
  mkdir -p "$1"/usr/local/{bin,lib}
  echo '127.0.0.1 localhost' >"$1/etc/hosts"
  : >"$1/etc/resolv.conf"
  # Without an ID, systemd would take each boot for the first, and ask questions.
  tr -d - </proc/sys/kernel/random/uuid >"$1/etc/machine-id"
  # Each of these is a program to start at boot, which is slow in an emulator.
  rm "$1"/usr/lib/systemd/system-generators/*
}

# fetch_guest WORK RELEASE
fetch_guest() {
  local folder=$1/$2
  unpack_with_dependencies "$1" "$folder/emulator" qemu-system-x86
  unpack_with_dependencies "$1" "$folder/root" "${guest_packages[@]}"
  add_kernel "$1" "$folder"
  configure_guest "$folder/root"
  in_tools rm -rf "${tools:?}/$2"
  in_tools cp -a --no-preserve=ownership "$folder" "$tools/"
  link "$2" ".$2"
}
