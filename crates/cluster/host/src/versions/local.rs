//! The versions of this machine's programs. Asking a program blocks.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use plimsoll_model::Version;

use super::nodes::Programs;
use super::skew;
use crate::config::tools::{CNI, KUBERNETES_PROGRAMS, program_version};
use crate::config::{HostConfig, NodeRole, Part, Program, Tools};

/// Earlier versions can lose events of a watch, and can't raise the revision at a restore.
const SOUND_ETCD: Version = Version {
    major: 3,
    minor: 5,
    patch: Some(11),
};

/// Returns the version of Kubernetes that `tools` hold, if this node may run it.
///
/// `wanted` is the value of `--kubernetes`, and `recorded` is what the node ran before.
pub fn kubernetes(
    tools: &Tools,
    role: NodeRole,
    wanted: Option<Version>,
    recorded: Option<Version>,
) -> Result<Version> {
    let mut name = Part::Proxy.upstream_name();
    let mut found = tools.version(name)?;
    if role == NodeRole::ControlPlane {
        name = Part::Apiserver.upstream_name();
        let proxy = std::mem::replace(&mut found, tools.version(name)?);
        ensure!(
            found.minors_after(proxy) == 0,
            "{} is {found}, and kube-proxy is {proxy}: they must be of one minor",
            tools.path(name)?.display()
        );
    }
    let path = tools.path(name)?.display();
    if let Some(recorded) = recorded
        && let Err(refusal) = skew::check_start(recorded, found)
    {
        anyhow::bail!(
            "{path}: {refusal}. `scripts/setup --kubernetes {recorded}` installs {recorded}"
        );
    }
    if let Some(wanted) = wanted {
        ensure!(
            wanted.includes(found),
            "Kubernetes {wanted} isn't installed, and {path} is {found}: run `scripts/setup \
             --kubernetes {wanted}`"
        );
    }
    Ok(found)
}

/// The versions of the programs that a node runs. One that doesn't tell its own is left out.
pub fn programs(config: &HostConfig) -> Programs {
    let parts = config.parts().into_iter();
    let upstream = parts.filter(|&part| config.program(part) == Program::Upstream);
    let mut programs = Programs::new();
    for name in upstream.map(Part::upstream_name).chain(["runc"]) {
        let version = if KUBERNETES_PROGRAMS.contains(&name) {
            program_version(&PathBuf::from(config.layout.program(name)))
        } else {
            config.tools.version(name)
        };
        programs.extend(version.map(|version| (name.into(), version)));
    }
    if let Ok(folder) = config.tools.path(CNI) {
        // Debian's plugins don't know their version, but the set-up puts it in their path.
        let release = folder.parent().and_then(|path| path.file_name()?.to_str());
        let named = release.and_then(|name| name.strip_prefix("cni-")?.parse().ok());
        let version = program_version(&folder.join("bridge")).ok().or(named);
        programs.extend(version.map(|version| ("cni".into(), version)));
    }
    let own = Version::find_in(env!("CARGO_PKG_VERSION"));
    programs.extend(own.map(|version| ("plimsoll".into(), version)));
    programs
}

/// What an operator should know about these versions.
pub fn warnings(programs: &Programs) -> Vec<String> {
    let kubernetes = programs
        .get("kube-apiserver")
        .or(programs.get("kube-proxy"));
    let etcd = programs.get("etcd").filter(|&&etcd| etcd < SOUND_ETCD);
    let old_etcd = etcd.map(|etcd| {
        format!(
            "etcd {etcd} can lose events of a watch. Run scripts/setup, which installs one after \
             {SOUND_ETCD}, and restart this node"
        )
    });
    let untested = kubernetes.copied().and_then(skew::untested);
    untested.into_iter().chain(old_etcd).collect()
}
