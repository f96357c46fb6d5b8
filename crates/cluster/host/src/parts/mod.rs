//! The programs that make up a cluster, and how each is configured and started.

pub mod apiserver;
mod control_plane;
mod extra_args;
pub mod health;
pub mod metrics;
pub mod node;
mod services;

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ipnet::IpNet;
use plimsoll_config::text::{self, MAX_FILE_BYTES};
use serde::{Deserialize, Serialize};

pub use self::extra_args::ExtraArgs;
use crate::cluster::{Cluster, Family};
use crate::layout::Layout;
use crate::supervisor::Launch;
use crate::tools::{ON_PATH, SYSTEM_FOLDERS};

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

    pub fn is_of_control_plane(self) -> bool {
        matches!(
            self,
            Self::Etcd | Self::Apiserver | Self::Controllers | Self::Scheduler | Self::Metrics
        )
    }

    /// Reads the name of a part that either program can play.
    pub fn replaceable() -> impl TypedValueParser<Value = Self> {
        PossibleValuesParser::new(["node", "scheduler", "controllers"])
            .try_map(|name| Self::from_str(&name, false))
    }

    pub fn program_given(self, upstream: &[Self]) -> Program {
        if upstream.contains(&self) {
            Program::Upstream
        } else {
            self.default_program()
        }
    }

    /// Ours wherever we have one.
    pub fn default_program(self) -> Program {
        if matches!(
            self,
            Self::Node | Self::Scheduler | Self::Controllers | Self::Metrics
        ) {
            Program::Ours
        } else {
            Program::Upstream
        }
    }

    /// The command for this part. Where either program can play it, both take the same flags.
    pub async fn launch(self, cluster: &Cluster, program: Program) -> Result<Launch> {
        self.launch_with(cluster, program, vec![]).await
    }

    /// As [`Self::launch`], with `more` flags after those in the environment.
    pub async fn launch_with(
        self,
        cluster: &Cluster,
        program: Program,
        more: Vec<String>,
    ) -> Result<Launch> {
        let (path, mut args) = match (program, self.default_program()) {
            (Program::Upstream, _) if self == Self::Metrics => bail!("{self} is always ours"),
            (Program::Ours, _) if self == Self::Metrics => {
                (cluster.plimsoll.clone(), vec!["metrics-api".into()])
            }
            (Program::Upstream, _) => {
                (cluster.tools.path(self.upstream_name())?.to_owned(), vec![])
            }
            (Program::Ours, Program::Ours) => (cluster.plimsoll.clone(), vec![self.to_string()]),
            (Program::Ours, Program::Upstream) => {
                bail!("{self} is always upstream's {}", self.upstream_name())
            }
        };
        let config = |name| vec![format!("--config={}", cluster.layout.config(name))];
        args.extend(match self {
            Self::Etcd => control_plane::etcd_args(cluster).await?,
            Self::Apiserver => control_plane::apiserver_args(cluster),
            Self::Controllers => control_plane::controllers_args(cluster, program),
            Self::Scheduler => {
                [config("scheduler.yaml"), control_plane::port_args(cluster)].concat()
            }
            Self::Containerd => config("containerd.toml"),
            Self::Node => node::node_args(cluster),
            Self::Proxy => config("proxy.yaml"),
            Self::Dns => vec![format!("-conf={}", cluster.layout.config("Corefile"))],
            Self::Metrics => metrics::args(cluster),
        });
        let mut given = ExtraArgs::from_environment(self);
        given.0.extend(more);
        args.extend(if self == Self::Apiserver {
            apiserver::prepare(cluster, given)?
        } else {
            given.0
        });
        Ok(Launch {
            program,
            path,
            args,
            env: self.environment(cluster),
        })
    }

    /// Little of the caller's environment is passed on: `ETCD_*` would configure etcd, and a proxy
    /// would be asked for the node's own address. Only image pulls need one.
    fn environment(self, cluster: &Cluster) -> Vec<(OsString, OsString)> {
        let pulls =
            self == Self::Containerd && (cluster.is_lasting() || cluster.outside_dns.is_some());
        let passed = |name: &str| {
            [
                "PLIMSOLL_",
                "RUST_",
                "SSL_CERT_",
                "GOGC",
                "GOMEMLIMIT",
                "GOMAXPROCS",
            ]
            .iter()
            .any(|prefix| name.starts_with(prefix))
                || pulls && name.to_lowercase().ends_with("_proxy")
        };
        let mut variables: Vec<_> = env::vars_os()
            .filter(|(name, _)| name.to_str().is_some_and(passed))
            .collect();
        variables.push((
            "PATH".into(),
            format!(
                "{}:{}",
                cluster.layout.file("bin"),
                SYSTEM_FOLDERS.join(":")
            )
            .into(),
        ));
        variables
    }
}

/// Writes every part's configuration, when the host starts. So a user's edits outlive a part's
/// restart.
pub fn configure(cluster: &Cluster) -> Result<()> {
    let layout = &cluster.layout;
    ["config/node.d", "config/cni", "manifests"]
        .iter()
        .try_for_each(|name| make_folder(&layout.file(name), 0o700))?;
    link_programs(cluster)?;
    if !cluster.is_lasting() {
        // The only node takes the first part of the range, without waiting to be given it.
        let first = |(family, size): (&Family, u8)| IpNet::new(family.pods.network(), size);
        node::write_cni_config(
            cluster,
            &cluster
                .node
                .families()
                .zip([22, 64])
                .map(first)
                .collect::<Result<Vec<_>, _>>()?,
        )?;
    }
    for (name, text) in [
        (
            "scheduler.yaml",
            format!("{:#}\n", control_plane::scheduler_config(cluster)),
        ),
        ("containerd.toml", node::containerd_config(cluster)?),
        ("node.yaml", format!("{:#}\n", node::node_config(cluster))),
        (
            "proxy.yaml",
            format!("{:#}\n", services::proxy_config(cluster)),
        ),
        ("Corefile", services::dns_config(cluster)),
    ] {
        layout.write(&layout.config(name), &text)?;
    }
    if cluster.is_control_plane() {
        apiserver::prepare(cluster, ExtraArgs::from_environment(Part::Apiserver))?;
    }
    Ok(())
}

fn make_folder(path: &str, mode: u32) -> Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(mode)
        .create(path)
        .with_context(|| format!("cannot create {path}"))
}

/// Fills the folder that comes first on the parts' PATH.
pub fn link_programs(cluster: &Cluster) -> Result<()> {
    let place = |name: &str| cluster.layout.file(&format!("bin/{name}"));
    make_folder(&place(""), 0o755)?;
    link(&cluster.plimsoll, &place("plimsoll"))?;
    ON_PATH
        .iter()
        .try_for_each(|name| link(cluster.tools.path(name)?, &place(name)))
}

fn link(target: &Path, path: &str) -> Result<()> {
    // `target` may be this very link, if that is how the program was found.
    if fs::read_link(path).is_ok_and(|old| old == target) || target == Path::new(path) {
        return Ok(());
    }
    let _ = fs::remove_file(path);
    symlink(target, path).with_context(|| format!("cannot create {path}"))
}

/// Copies a user's KubeletConfigurations to where the agent merges them over ours, in place of
/// earlier ones.
pub fn add_node_configs(layout: &Layout, files: &[PathBuf]) -> Result<()> {
    let read = |path: &PathBuf| {
        read_bounded(path)
            .with_context(|| format!("cannot read the node configuration {}", path.display()))
    };
    let name = |number: usize| layout.config(&format!("node.d/{number:03}-option.conf"));
    let texts = files.iter().map(read).collect::<Result<Vec<_>>>()?;
    texts
        .iter()
        .enumerate()
        .try_for_each(|(number, text)| layout.write(&name(number), text))?;
    if !texts.is_empty() {
        (texts.len()..)
            .take_while(|&number| fs::remove_file(name(number)).is_ok())
            .count();
    }
    Ok(())
}

/// It may be a pipe, as from a shell's `<(...)`.
fn read_bounded(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let size = fs::File::open(path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        size as u64 <= MAX_FILE_BYTES,
        "it is larger than the limit of {} MiB",
        MAX_FILE_BYTES >> 20
    );
    Ok(text::decode(&bytes)?.into_owned())
}

fn flags(pairs: &[(&str, &str)]) -> Vec<String> {
    pairs
        .iter()
        .map(|(name, value)| format!("--{name}={value}"))
        .collect()
}
