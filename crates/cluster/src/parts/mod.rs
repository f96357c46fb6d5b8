//! The programs that make up a cluster, and how each is configured and started.

mod control_plane;
pub mod health;
pub mod metrics;
mod node;
mod services;

use std::ffi::OsString;
use std::path::Path;
use std::{env, fmt, fs};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::cluster::Cluster;
use crate::supervisor::Launch;
use crate::tools::SYSTEM_FOLDERS;

pub const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";
/// High enough that no part ever waits on its own rate limiter.
const CLIENT_QPS: u32 = 5000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Etcd,
    Apiserver,
    Controllers,
    Scheduler,
    Containerd,
    Node,
    Proxy,
    Dns,
    Metrics,
}

/// Whose program plays a part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Program {
    Ours,
    Upstream,
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Part {
    pub fn upstream_name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::Apiserver => "kube-apiserver",
            Self::Controllers => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Containerd => "containerd",
            Self::Node => "kubelet",
            Self::Proxy => "kube-proxy",
            Self::Dns => "coredns",
            Self::Metrics => "metrics-server",
        }
    }

    /// Ours wherever we have one.
    pub fn default_program(self) -> Program {
        if matches!(self, Self::Node | Self::Scheduler | Self::Controllers | Self::Metrics) {
            Program::Ours
        } else {
            Program::Upstream
        }
    }

    /// The command for this part. Where either program can play it, both take the same flags.
    pub fn launch(self, cluster: &Cluster, program: Program) -> Result<Launch> {
        let (path, mut args) = match (program, self.default_program()) {
            (Program::Upstream, _) if self == Self::Metrics => bail!("{self} is always ours"),
            (Program::Ours, _) if self == Self::Metrics => (cluster.plimsoll.clone(), vec!["metrics-api".into()]),
            (Program::Upstream, _) => (cluster.tools.path(self.upstream_name())?.to_owned(), vec![]),
            (Program::Ours, Program::Ours) => (cluster.plimsoll.clone(), vec![self.to_string()]),
            (Program::Ours, Program::Upstream) => bail!("{self} is always upstream's {}", self.upstream_name()),
        };
        let config = |name| vec![format!("--config={}", cluster.layout.config(name))];
        args.extend(match self {
            Self::Etcd => control_plane::etcd_args(cluster)?,
            Self::Apiserver => control_plane::apiserver_args(cluster),
            Self::Controllers => control_plane::controllers_args(cluster, program),
            Self::Scheduler => [config("scheduler.yaml"), vec!["--secure-port=0".into()]].concat(),
            Self::Containerd => config("containerd.toml"),
            Self::Node => node::node_args(cluster),
            Self::Proxy => config("proxy.yaml"),
            Self::Dns => vec![format!("-conf={}", cluster.layout.config("Corefile"))],
            Self::Metrics => metrics::args(cluster),
        });
        Ok(Launch { program, path, args, env: self.environment(cluster) })
    }

    /// Little of the caller's environment is passed on: `ETCD_*` would configure etcd, and a proxy would be asked for
    /// the node's own address. Only image pulls need one.
    fn environment(self, cluster: &Cluster) -> Vec<(OsString, OsString)> {
        let pulls = self == Self::Containerd && cluster.outside_dns.is_some();
        let passed = |name: &str| {
            ["PLIMSOLL_", "RUST_", "SSL_CERT_"].iter().any(|prefix| name.starts_with(prefix))
                || pulls && name.to_lowercase().ends_with("_proxy")
        };
        let mut variables: Vec<_> = env::vars_os().filter(|(name, _)| name.to_str().is_some_and(passed)).collect();
        variables.push(("PATH".into(), format!("{}:{}", cluster.layout.file("bin"), SYSTEM_FOLDERS.join(":")).into()));
        variables
    }
}

/// Writes every part's configuration. It is done once, so that a user's edits outlive a part's restart.
pub fn configure(cluster: &Cluster) -> Result<()> {
    for (name, text) in [
        ("scheduler.yaml", format!("{:#}\n", control_plane::scheduler_config(cluster))),
        ("containerd.toml", node::containerd_config(cluster)?),
        ("cni/10-plimsoll.conflist", format!("{:#}\n", node::cni_config(cluster))),
        ("node.yaml", format!("{:#}\n", node::node_config(cluster))),
        ("proxy.yaml", format!("{:#}\n", services::proxy_config(cluster))),
        ("Corefile", services::dns_config(cluster)),
    ] {
        let path = cluster.layout.config(name);
        Path::new(&path).parent().map(fs::create_dir_all).transpose()?;
        fs::write(&path, text).with_context(|| format!("cannot write {path}"))?;
    }
    Ok(())
}

fn flags(pairs: &[(&str, &str)]) -> Vec<String> {
    pairs.iter().map(|(name, value)| format!("--{name}={value}")).collect()
}
