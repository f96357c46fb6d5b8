//! Finding and running the programs that a node needs, such as etcd, containerd and `ip`.

use std::collections::BTreeMap;
use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{NodeRole, Part, Program};
use crate::util::command;

const VERSIONS: &str = include_str!("../../../../../scripts/versions.env");
/// These are searched after PATH, which often lacks the sbin folders.
pub const SYSTEM_FOLDERS: [&str; 6] = [
    "/usr/local/sbin",
    "/usr/local/bin",
    "/usr/sbin",
    "/usr/bin",
    "/sbin",
    "/bin",
];
const CNI_FOLDERS: [&str; 3] = ["/usr/lib/cni", "/opt/cni/bin", "/usr/libexec/cni"];
const CNI_PLUGINS: [&str; 4] = ["bridge", "host-local", "loopback", "portmap"];
/// The name under which the folder of CNI plugins is looked up.
pub(crate) const CNI: &str = "CNI plugins";
/// Programs that the parts or a sandbox's user look for on PATH.
pub(crate) const ON_PATH: [&str; 7] = [
    "kubectl",
    "ctr",
    "containerd-shim-runc-v2",
    "runc",
    "ip",
    "iptables",
    "nft",
];

/// This machine's architecture, as Go and OCI spell it.
pub(crate) const ARCH: &str = match env::consts::ARCH.as_bytes() {
    b"x86_64" => "amd64",
    b"aarch64" => "arm64",
    _ => env::consts::ARCH,
};

/// The paths of the programs that were found, by name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tools(BTreeMap<String, PathBuf>);

/// The programs that are needed and weren't found.
#[derive(Debug, thiserror::Error)]
#[error("{}", self.describe(""))]
pub struct MissingPrograms(Vec<String>);

impl MissingPrograms {
    /// Says where to get each program. `indent` goes before the closing advice.
    pub(crate) fn describe(&self, indent: &str) -> String {
        let line = |name: &String| format!("  {name}: {}\n", install_hint(name));
        let lines: String = self.0.iter().map(line).collect();
        format!(
            "these programs are missing:\n{lines}{indent}Put them on PATH or in {}, or run \
             scripts/setup from Plimsoll's source, which installs them all.",
            home().display()
        )
    }
}

impl Tools {
    /// Finds all the `needed` programs, and those of the `optional` ones that are there.
    pub(crate) fn find(needed: &[&str], optional: &[&str]) -> Result<Self, MissingPrograms> {
        let mut folders = vec![home()];
        folders.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
        folders.extend(SYSTEM_FOLDERS.map(PathBuf::from));
        let folders: Vec<_> = folders
            .iter()
            .filter_map(|folder| std::path::absolute(folder).ok())
            .collect();
        Self::find_in(&folders, needed, optional)
    }

    /// Finds the programs that a node of this role needs, and the `extra` ones.
    pub fn for_node(
        role: NodeRole,
        upstream: &[Part],
        extra: &[&str],
    ) -> Result<Self, MissingPrograms> {
        let mut needed: Vec<_> = Part::for_role(role)
            .filter(|part| part.program_given(upstream) == Program::Upstream)
            .map(Part::upstream_name)
            .collect();
        needed.extend(ON_PATH);
        needed.extend(["busybox", CNI]);
        needed.extend(extra);
        // The user can switch these parts to upstream's programs while the node runs.
        let optional = [Part::Node, Part::Scheduler, Part::Controllers].map(Part::upstream_name);
        Self::find(&needed, &optional)
    }

    fn find_in(
        folders: &[PathBuf],
        needed: &[&str],
        optional: &[&str],
    ) -> Result<Self, MissingPrograms> {
        let mut found = BTreeMap::new();
        for &name in needed.iter().chain(optional) {
            if let Some(path) = locate(folders, name) {
                found.insert(name.to_owned(), path);
            }
        }
        let missing: Vec<_> = needed
            .iter()
            .filter(|&&name| !found.contains_key(name))
            .map(ToString::to_string)
            .collect();
        if missing.is_empty() {
            Ok(Self(found))
        } else {
            Err(MissingPrograms(missing))
        }
    }

    /// Runs a program that must succeed, and returns its output. `args` is split at spaces.
    pub async fn run(&self, name: &str, args: &str, input: &str) -> Result<String> {
        command::run(self.command(name, args)?, input).await
    }

    /// As [`Self::run`], for code that runs outside the async runtime.
    pub fn run_blocking(&self, name: &str, args: &str, input: &str) -> Result<String> {
        command::run_blocking(&mut self.command(name, args)?, input)
    }

    fn command(&self, name: &str, args: &str) -> Result<Command> {
        let mut command = Command::new(self.path(name)?);
        command.args(args.split(' '));
        Ok(command)
    }

    /// Where a program is. If it wasn't found, the error says where to get it.
    pub fn path(&self, name: &str) -> Result<&Path> {
        self.0
            .get(name)
            .map(PathBuf::as_path)
            .with_context(|| format!("{name} is missing: {}", install_hint(name)))
    }
}

/// The folder where `scripts/setup` puts the programs that the package manager doesn't have.
pub fn home() -> PathBuf {
    env::var_os("PLIMSOLL_TOOLS")
        .filter(|folder| !folder.is_empty())
        .map_or_else(
            || Path::new("/usr/local/lib/plimsoll").join(version("KUBERNETES")),
            PathBuf::from,
        )
}

/// The version that `scripts/versions.env` pins for a program.
fn version(program: &str) -> &'static str {
    VERSIONS
        .lines()
        .find_map(|line| line.strip_prefix(program)?.strip_prefix("_VERSION="))
        .unwrap_or_default()
}

fn locate(folders: &[PathBuf], name: &str) -> Option<PathBuf> {
    if name == CNI {
        let complete = |folder: &PathBuf| {
            CNI_PLUGINS
                .iter()
                .all(|plugin| is_program(&folder.join(plugin)))
        };
        return CNI_FOLDERS.map(PathBuf::from).into_iter().find(complete);
    }
    // A busybox that needs the machine's libraries can't run in an image of its own.
    let usable =
        |path: &PathBuf| name != "busybox" || std::fs::read(path).is_ok_and(|elf| is_static(&elf));
    folders
        .iter()
        .map(|folder| folder.join(name))
        .filter(|path| is_program(path))
        .find(usable)
}

fn is_program(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Whether a 64-bit little-endian ELF file names no dynamic loader.
fn is_static(elf: &[u8]) -> bool {
    const PT_INTERP: usize = 3;
    let number = |offset: usize, size: usize| {
        let bytes = elf.get(offset..)?.get(..size)?;
        Some(
            bytes
                .iter()
                .rev()
                .fold(0, |sum, &byte| sum << 8 | usize::from(byte)),
        )
    };
    // These are e_phoff, e_phentsize and e_phnum, which describe the program header table.
    let (Some(table), Some(size), Some(count)) = (number(32, 8), number(54, 2), number(56, 2))
    else {
        return false;
    };
    let segment_type = |index: usize| number(table.saturating_add(index * size), 4);
    elf.starts_with(b"\x7fELF\x02\x01")
        && (0..count).all(|index| segment_type(index).is_some_and(|kind| kind != PT_INTERP))
}

/// How to get a missing program.
fn install_hint(name: &str) -> String {
    let package = match name {
        "coredns" => {
            return format!(
                "download it from https://github.com/coredns/coredns/releases/tag/v{}",
                version("COREDNS")
            );
        }
        _ if name.starts_with("kube") => {
            return format!(
                "download https://dl.k8s.io/release/v{}/bin/linux/{ARCH}/{name}",
                version("KUBERNETES")
            );
        }
        CNI => "containernetworking-plugins",
        "busybox" => "busybox-static",
        "ctr" | "containerd-shim-runc-v2" => "containerd",
        "etcd" => "etcd-server",
        "etcdctl" => "etcd-client",
        "ip" => "iproute2",
        "nft" => "nftables",
        same => same,
    };
    format!("apt-get install {package}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_missing_program_is_named_with_its_source() {
        let error = Tools::find_in(&[], &["etcd", "kubectl", "coredns"], &["kubelet"])
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("etcd: apt-get install etcd-server"),
            "{error}"
        );
        assert!(
            error.contains("kubectl: download https://dl.k8s.io/release/v1.34."),
            "{error}"
        );
        assert!(error.contains("releases/tag/v1."), "{error}");
        assert!(!error.contains("kubelet"), "{error}");
    }

    #[test]
    fn a_dynamic_or_truncated_busybox_is_passed_over() {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/bin/sh", folder.path().join("busybox")).unwrap();
        assert_eq!(locate(&[folder.path().into()], "busybox"), None);
        assert!(!is_static(b"\x7fELF\x02\x01"));
    }
}
