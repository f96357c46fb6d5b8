//! Finding and running the programs that a node needs, such as etcd, containerd and `ip`.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use plimsoll_model::Version;
use serde::{Deserialize, Serialize};

use super::{FolderLayout, NodeRole, Part, Program};
use crate::util::command;

const DEFAULT_HOME: &str = "/usr/local/lib/plimsoll";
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
/// Programs that containerd or a sandbox's user look for on PATH.
pub(crate) const ON_PATH: [&str; 6] = [
    "ctr",
    "containerd-shim-runc-v2",
    "runc",
    "ip",
    "iptables",
    "nft",
];

/// The programs that an upgrade of Kubernetes replaces.
pub(crate) const KUBERNETES_PROGRAMS: [&str; 6] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-proxy",
    "kube-scheduler",
    "kubectl",
    "kubelet",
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
pub struct MissingPrograms {
    names: Vec<String>,
    kubernetes: Option<Version>,
}

impl MissingPrograms {
    /// Says where to get each program. `indent` goes before the closing advice.
    pub(crate) fn describe(&self, indent: &str) -> String {
        let line = |name: &String| format!("  {name}: {}\n", install_hint(name, self.kubernetes));
        let lines: String = self.names.iter().map(line).collect();
        let option = (self.kubernetes).map(|version| format!(" --kubernetes {version}"));
        format!(
            "these programs are missing:\n{lines}{indent}Put them on PATH or in {}, or run \
             scripts/setup{} from Plimsoll's source, which installs them all.",
            home().display(),
            option.unwrap_or_default()
        )
    }
}

impl Tools {
    /// Finds all the `needed` programs, and those of the `optional` ones that are there.
    pub(crate) fn find(needed: &[&str], optional: &[&str]) -> Result<Self, MissingPrograms> {
        Self::find_in(&Search::new(None), needed, optional)
    }

    /// Finds the programs that a node of this role needs, and the `extra` ones. It prefers
    /// Kubernetes' programs of the given version, but may find others: see [`Self::version`].
    pub fn for_node(
        role: NodeRole,
        upstream: &[Part],
        extra: &[&str],
        kubernetes: Option<Version>,
    ) -> Result<Self, MissingPrograms> {
        let mut needed: Vec<_> = Part::for_role(role)
            .filter(|part| part.program_given(upstream) == Program::Upstream)
            .map(Part::upstream_name)
            .collect();
        needed.extend(ON_PATH);
        needed.extend(["kubectl", "busybox", CNI]);
        needed.extend(extra);
        // The user can switch these parts to upstream's programs while the node runs.
        let optional = [Part::Node, Part::Scheduler, Part::Controllers].map(Part::upstream_name);
        Self::find_in(&Search::new(kubernetes), &needed, &optional)
    }

    fn find_in(
        search: &Search,
        needed: &[&str],
        optional: &[&str],
    ) -> Result<Self, MissingPrograms> {
        let mut found = BTreeMap::new();
        for &name in needed.iter().chain(optional) {
            if let Some(path) = locate(search.folders_for(name), name) {
                found.insert(name.to_owned(), path);
            }
        }
        let names: Vec<_> = needed
            .iter()
            .filter(|&&name| !found.contains_key(name))
            .map(ToString::to_string)
            .collect();
        if names.is_empty() {
            Ok(Self(found))
        } else {
            let kubernetes = search.kubernetes;
            Err(MissingPrograms { names, kubernetes })
        }
    }

    /// The programs of Kubernetes that the links in a node's `bin/` lead to.
    pub(crate) fn linked_kubernetes(layout: &FolderLayout) -> Self {
        let target = |name: &str| Some((name.into(), fs::read_link(layout.program(name)).ok()?));
        Self(KUBERNETES_PROGRAMS.into_iter().filter_map(target).collect())
    }

    /// Asks a program for its version. It blocks.
    pub fn version(&self, name: &str) -> Result<Version> {
        program_version(self.path(name)?)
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
            .with_context(|| format!("{name} is missing: {}", install_hint(name, None)))
    }
}

/// Runs a program with `--version`, and reads the first line of its answer. It blocks.
pub(crate) fn program_version(path: &Path) -> Result<Version> {
    let name = path.display();
    let output = Command::new(path).arg("--version").env_clear().output();
    let output = output.with_context(|| format!("cannot run {name}"))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let line = text.lines().next().unwrap_or_default();
    (Version::find_in(line).filter(|_| output.status.success()))
        .with_context(|| format!("{name} doesn't tell its version: {line:.200}"))
}

/// The tools folder, where `scripts/setup` puts the programs that the package manager doesn't have.
pub fn home() -> PathBuf {
    env::var_os("PLIMSOLL_TOOLS")
        .filter(|folder| !folder.is_empty())
        .map_or_else(|| DEFAULT_HOME.into(), PathBuf::from)
}

/// The versions of Kubernetes in the tools folder, newest first.
fn installed_versions() -> Vec<Version> {
    let folders = fs::read_dir(home()).into_iter().flatten().flatten();
    let mut versions: Vec<Version> = folders
        // The set-up installs this program last.
        .filter(|folder| is_program(&folder.path().join("kube-proxy")))
        .filter_map(|folder| folder.file_name().to_str()?.parse().ok())
        .collect();
    versions.sort_by(|a, b| b.cmp(a));
    versions
}

/// The newest Kubernetes in the tools folder that `wanted` includes.
pub(crate) fn installed_kubernetes(wanted: Version) -> Option<Version> {
    installed_versions()
        .into_iter()
        .find(|&version| wanted.includes(version))
}

/// Where programs are looked for, in order.
#[derive(Default)]
struct Search {
    /// The version that was asked for, if any.
    kubernetes: Option<Version>,
    for_kubernetes: Vec<PathBuf>,
    for_others: Vec<PathBuf>,
}

impl Search {
    fn new(kubernetes: Option<Version>) -> Self {
        let folder_of = |version: Version| home().join(version.to_string());
        let wanted = kubernetes.unwrap_or_else(Version::kubernetes);
        let nearest =
            installed_kubernetes(wanted).or_else(|| installed_kubernetes(wanted.without_patch()));
        let mut for_kubernetes = Vec::from_iter(nearest.map(folder_of));
        // Programs that the user put into the tools folder are the default ones.
        let place = if kubernetes.is_some() {
            for_kubernetes.len()
        } else {
            0
        };
        for_kubernetes.insert(place, home());
        // A version's folder may hold the other programs too, as 0.1's set-up left it.
        let mut for_others = vec![home()];
        for_others.extend(installed_versions().into_iter().map(folder_of));

        let then_the_system = |mut folders: Vec<PathBuf>| {
            folders.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
            folders.extend(SYSTEM_FOLDERS.map(PathBuf::from));
            folders.iter().flat_map(std::path::absolute).collect()
        };
        Self {
            kubernetes,
            for_kubernetes: then_the_system(for_kubernetes),
            for_others: then_the_system(for_others),
        }
    }

    fn folders_for(&self, name: &str) -> &[PathBuf] {
        if KUBERNETES_PROGRAMS.contains(&name) {
            &self.for_kubernetes
        } else {
            &self.for_others
        }
    }
}

fn locate(folders: &[PathBuf], name: &str) -> Option<PathBuf> {
    if name == CNI {
        let complete = |folder: &PathBuf| {
            CNI_PLUGINS
                .iter()
                .all(|plugin| is_program(&folder.join(plugin)))
        };
        let own = folders.first().map(|home| home.join("cni"));
        let mut all = own.into_iter().chain(CNI_FOLDERS.map(PathBuf::from));
        return fs::canonicalize(all.find(complete)?).ok();
    }
    // A busybox that needs the machine's libraries can't run in an image of its own.
    let usable =
        |path: &PathBuf| name != "busybox" || fs::read(path).is_ok_and(|elf| is_static(&elf));
    let path = folders
        .iter()
        .map(|folder| folder.join(name))
        .filter(|path| is_program(path))
        .find(usable)?;
    // Links are followed now, so that a node keeps its programs when the set-up installs others.
    // A program of another name may act on the name that it is called by, as iptables does.
    let target = fs::canonicalize(&path).ok();
    Some(
        target
            .filter(|target| target.ends_with(name))
            .unwrap_or(path),
    )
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
fn install_hint(name: &str, kubernetes: Option<Version>) -> String {
    let release = |project| format!("download it from https://github.com/{project}/releases");
    let package = |name| format!("apt-get install {name}");
    match name {
        _ if KUBERNETES_PROGRAMS.contains(&name) => {
            let version = kubernetes.unwrap_or_else(Version::kubernetes);
            let patch = version.patch.map_or(".PATCH", |_| "");
            format!("download https://dl.k8s.io/release/v{version}{patch}/bin/linux/{ARCH}/{name}")
        }
        "coredns" => release("coredns/coredns"),
        CNI => release("containernetworking/plugins"),
        "containerd" | "ctr" | "containerd-shim-runc-v2" => release("containerd/containerd"),
        "etcd" | "etcdctl" => release("etcd-io/etcd"),
        "runc" => release("opencontainers/runc"),
        "busybox" => package("busybox-static"),
        "ip" => package("iproute2"),
        "nft" => package("nftables"),
        same => package(same),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_missing_program_is_named_with_its_source() {
        let search = Search {
            kubernetes: "1.2.3".parse().ok(),
            ..Search::default()
        };
        let error = Tools::find_in(&search, &["etcd", "kubectl", "nft"], &["kubelet"])
            .unwrap_err()
            .to_string();
        for words in [
            "etcd: download it from https://github.com/etcd-io/etcd/releases",
            "kubectl: download https://dl.k8s.io/release/v1.2.3/bin/",
            "nft: apt-get install nftables",
            "scripts/setup --kubernetes 1.2.3",
        ] {
            assert!(error.contains(words), "{error}");
        }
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
