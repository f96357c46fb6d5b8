//! Facts about the machine, for the Node's status. Nothing is cached: each call reads the kernel or
//! a small file.

mod network;

use std::collections::BTreeMap;
use std::path::Path;

use crate::files::kibibytes;
use crate::{Error, files};
pub use network::{DefaultAddresses, addresses, default_addresses};

/// Counts the CPUs that are online, whatever the agent's own affinity.
pub fn cpu_count() -> Result<usize, Error> {
    files::cpu_set("/sys/devices/system/cpu/online").map(|cpus| cpus.len())
}

/// The machine's total memory, including what is set aside as huge pages.
pub fn memory_bytes() -> Result<u64, Error> {
    files::parse("/proc/meminfo", |text| {
        kibibytes(
            text.lines()
                .find_map(|line| line.strip_prefix("MemTotal:"))?,
        )
    })
}

/// The number of huge pages, by their size in bytes. A size with no pages is listed too.
pub fn huge_pages() -> BTreeMap<u64, u64> {
    huge_pages_in(Path::new("/sys/kernel/mm/hugepages"))
}

/// Like [`huge_pages`], for any `hugepages` folder, such as a NUMA node's.
pub fn huge_pages_in(top: &Path) -> BTreeMap<u64, u64> {
    let pool = |name: String| {
        let size = kibibytes(name.strip_prefix("hugepages-")?)?;
        let count = files::number(top.join(&name).join("nr_hugepages")).ok()?;
        Some((size, count))
    };
    files::folders(top).filter_map(pool).collect()
}

pub fn swap_is_on() -> bool {
    files::read("/proc/swaps").is_ok_and(|table| table.lines().count() > 1)
}

/// The most processes and threads that the kernel allows.
pub fn pid_limit() -> Result<u64, Error> {
    Ok(files::number("/proc/sys/kernel/pid_max")?
        .min(files::number("/proc/sys/kernel/threads-max")?))
}

pub fn kernel_version() -> String {
    rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned()
}

/// The distribution's name and version.
pub fn os_image() -> String {
    pretty_name(&first_non_empty(&[
        "/etc/os-release",
        "/usr/lib/os-release",
    ]))
    .unwrap_or("Linux")
    .to_owned()
}

/// The systemd or D-Bus machine ID. It is empty if the host has none.
pub fn machine_id() -> String {
    first_non_empty(&["/etc/machine-id", "/var/lib/dbus/machine-id"])
}

/// The firmware's ID for the machine, or else the machine ID, or else empty.
pub fn system_uuid() -> String {
    first_non_empty(&[
        "/sys/class/dmi/id/product_uuid",
        "/proc/device-tree/system-id",
        "/proc/device-tree/vm,uuid",
        "/etc/machine-id",
    ])
}

/// An ID that changes at each boot. It is empty if it can't be read.
pub fn boot_id() -> String {
    first_non_empty(&["/proc/sys/kernel/random/boot_id"])
}

/// The CPU architecture, as Go and image indexes name it.
pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "x86" => "386",
        "aarch64" => "arm64",
        "loongarch64" => "loong64",
        "powerpc64" if cfg!(target_endian = "little") => "ppc64le",
        "powerpc64" => "ppc64",
        same => same,
    }
}

/// The size of a file system, and how much of it is free.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Filesystem {
    pub capacity_bytes: u64,
    /// The free bytes, without those that are reserved for root.
    pub available_bytes: u64,
    pub free_bytes: u64,
    pub inodes: u64,
    pub free_inodes: u64,
}

/// Measures the file system that holds `path`.
pub fn filesystem(path: &Path) -> Result<Filesystem, Error> {
    let facts =
        rustix::fs::statvfs(path).map_err(|errno| Error::file("measure", path)(errno.into()))?;
    Ok(Filesystem {
        capacity_bytes: facts.f_blocks.saturating_mul(facts.f_frsize),
        available_bytes: facts.f_bavail.saturating_mul(facts.f_frsize),
        free_bytes: facts.f_bfree.saturating_mul(facts.f_frsize),
        inodes: facts.f_files,
        free_inodes: facts.f_ffree,
    })
}

pub fn apparmor_is_enabled() -> bool {
    first_non_empty(&["/sys/module/apparmor/parameters/enabled"]) == "Y"
        && Path::new("/sys/kernel/security/apparmor").exists()
}

/// Whether SELinux is enforcing or permissive. Until a policy is loaded, every process has the
/// context `kernel`.
pub fn selinux_is_enabled() -> bool {
    Path::new("/sys/fs/selinux/enforce").exists()
        && first_non_empty(&["/proc/self/attr/current"]) != "kernel"
}

/// The text of the first of these files that has any.
fn first_non_empty(paths: &[&str]) -> String {
    let mut texts = paths
        .iter()
        .flat_map(files::read)
        .map(|text| text.trim_end_matches('\0').to_owned());
    texts.find(|text| !text.is_empty()).unwrap_or_default()
}

fn pretty_name(os_release: &str) -> Option<&str> {
    os_release
        .lines()
        .find_map(|line| line.strip_prefix("PRETTY_NAME="))
        .map(|name| name.trim().trim_matches(['"', '\'']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_kernels_and_the_distributions_spellings() {
        assert_eq!(kibibytes("   16384 kB"), Some(16 << 20));
        assert_eq!(kibibytes("2048kB"), Some(2 << 20));
        assert_eq!(
            pretty_name("NAME=x\nPRETTY_NAME=\"Some OS 1 (one)\"\n"),
            Some("Some OS 1 (one)")
        );
        assert_eq!(pretty_name("NAME=x\n"), None);
    }

    #[test]
    fn agrees_with_other_sources_on_this_machine() {
        assert!(cpu_count().unwrap() >= std::thread::available_parallelism().unwrap().get());
        assert_eq!(
            kernel_version(),
            files::read("/proc/sys/kernel/osrelease").unwrap()
        );
        assert_eq!(boot_id().len(), 36);
        let temporary = filesystem(&std::env::temp_dir()).unwrap();
        assert!(
            temporary.capacity_bytes > 0 && temporary.available_bytes <= temporary.capacity_bytes
        );
    }
}
