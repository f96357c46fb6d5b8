//! Finding upstream's programs.

use std::collections::BTreeMap;
use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::cluster::Role;
use crate::parts::{Part, Program};

const VERSIONS: &str = include_str!("../../../../scripts/versions.env");
/// Searched after PATH, which often lacks the sbin folders.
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
pub const CNI: &str = "CNI plugins";
/// Programs that the parts or a sandbox's user look for on PATH.
pub const ON_PATH: [&str; 7] = [
    "kubectl",
    "ctr",
    "containerd-shim-runc-v2",
    "runc",
    "ip",
    "iptables",
    "nft",
];

/// The paths of the programs that were found, by name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tools(BTreeMap<String, PathBuf>);

impl Tools {
    /// Finds all of `needed`, or names every one that is missing. Those of `optional` are kept if
    /// they are there.
    pub fn find(needed: &[&str], optional: &[&str]) -> Result<Self> {
        let mut folders = vec![home()];
        folders.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
        folders.extend(SYSTEM_FOLDERS.map(PathBuf::from));
        let folders: Vec<_> = folders
            .iter()
            .filter_map(|folder| std::path::absolute(folder).ok())
            .collect();
        Self::find_in(&folders, needed, optional)
    }

    /// What a node of this role needs, and `more`.
    pub fn for_node(role: Role, upstream: &[Part], more: &[&str]) -> Result<Self> {
        let parts = Part::value_variants()
            .iter()
            .filter(|part| role == Role::ControlPlane || !part.is_of_control_plane());
        let theirs = parts.filter(|part| part.program_given(upstream) == Program::Upstream);
        let mut needed: Vec<_> = theirs
            .map(|part| part.upstream_name())
            .chain(ON_PATH)
            .collect();
        needed.extend(["busybox", CNI].iter().chain(more));
        Self::find(
            &needed,
            &[Part::Node, Part::Scheduler, Part::Controllers].map(Part::upstream_name),
        )
    }

    fn find_in(folders: &[PathBuf], needed: &[&str], optional: &[&str]) -> Result<Self> {
        let found = needed
            .iter()
            .chain(optional)
            .filter_map(|&name| Some((name.into(), locate(folders, name)?)));
        let tools = Self(found.collect());
        let missing: String = needed
            .iter()
            .filter(|&&name| !tools.0.contains_key(name))
            .map(|name| format!("  {name}: {}\n", source(name)))
            .collect();
        ensure!(
            missing.is_empty(),
            "these programs are missing:\n{missing}Put them on PATH or in {}, or run \
             scripts/setup from Plimsoll's source, which installs them all.",
            home().display()
        );
        Ok(tools)
    }

    /// The output of a program that must succeed. `args` are split at spaces.
    pub async fn run(&self, name: &str, args: &str, input: &str) -> Result<String> {
        crate::util::run(self.command(name, args)?, input).await
    }

    /// As [`Self::run`], for code that runs before the async runtime starts.
    pub fn run_blocking(&self, name: &str, args: &str, input: &str) -> Result<String> {
        crate::util::run_blocking(&mut self.command(name, args)?, input)
    }

    fn command(&self, name: &str, args: &str) -> Result<Command> {
        let mut command = Command::new(self.path(name)?);
        command.args(args.split(' '));
        Ok(command)
    }

    pub fn path(&self, name: &str) -> Result<&Path> {
        self.0
            .get(name)
            .map(PathBuf::as_path)
            .with_context(|| format!("{name} is missing: {}", source(name)))
    }
}

/// Where scripts/setup puts what the package manager doesn't.
pub fn home() -> PathBuf {
    env::var_os("PLIMSOLL_TOOLS")
        .filter(|folder| !folder.is_empty())
        .map_or_else(
            || Path::new("/usr/local/lib/plimsoll").join(version("KUBERNETES")),
            PathBuf::from,
        )
}

pub fn version(of: &str) -> &'static str {
    VERSIONS
        .lines()
        .find_map(|line| line.strip_prefix(of)?.strip_prefix("_VERSION="))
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
    // A busybox that needs the host's libraries can't run in an image of its own.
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
    let number = |at: usize, size: usize| {
        Some(
            elf.get(at..)?
                .get(..size)?
                .iter()
                .rev()
                .fold(0, |sum, &byte| sum << 8 | usize::from(byte)),
        )
    };
    let (Some(table), Some(size), Some(count)) = (number(32, 8), number(54, 2), number(56, 2))
    else {
        return false;
    };
    elf.starts_with(b"\x7fELF\x02\x01")
        && (0..count).all(|n| {
            number(table.saturating_add(n * size), 4).is_some_and(|kind| kind != PT_INTERP)
        })
}

fn source(name: &str) -> String {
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

/// This machine's architecture, as Go and OCI spell it.
pub const ARCH: &str = match env::consts::ARCH.as_bytes() {
    b"x86_64" => "amd64",
    b"aarch64" => "arm64",
    _ => env::consts::ARCH,
};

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
