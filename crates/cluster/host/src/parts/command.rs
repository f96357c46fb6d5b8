//! The command line and the environment of each part.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::missed_exits::MissedExits;
use super::{apiserver, controllers, etcd, metrics, node};
use crate::config::tools::{KUBERNETES_PROGRAMS, SYSTEM_FOLDERS};
use crate::config::{ExtraArgs, HostConfig, Part, Program};

/// The prefixes of the variables that parts inherit.
const INHERITED_VARIABLES: [&str; 6] = [
    "PLIMSOLL_",
    "RUST_",
    "SSL_CERT_",
    "GOGC",
    "GOMEMLIMIT",
    "GOMAXPROCS",
];

/// How to start a part.
#[derive(Clone)]
pub struct PartCommand {
    pub program: Program,
    pub path: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<(OsString, OsString)>,
    /// Only containerd has this. It is recorded before each start.
    pub missed_exits: Option<MissedExits>,
}

impl PartCommand {
    /// Where either program can run a part, both get the same flags.
    pub async fn new(config: &HostConfig, part: Part, program: Program) -> Result<Self> {
        Self::with_args(config, part, program, vec![]).await
    }

    /// As [`Self::new`], with `more` flags after those in the part's `PLIMSOLL_*_ARGS`.
    pub async fn with_args(
        config: &HostConfig,
        part: Part,
        program: Program,
        more: Vec<String>,
    ) -> Result<Self> {
        let (path, mut args) = executable(config, part, program)?;
        args.extend(own_args(config, part, program).await?);
        let mut given = ExtraArgs::from_environment(part);
        given.0.extend(more);
        if part == Part::Apiserver {
            args.extend(apiserver::prepare(config, given)?);
        } else {
            args.extend(given.0);
        }
        Ok(Self {
            program,
            path,
            args,
            env: environment(config, part),
            missed_exits: (part == Part::Containerd).then(|| MissedExits::new(config)),
        })
    }
}

/// The file to run, and the subcommand if it is Plimsoll.
fn executable(config: &HostConfig, part: Part, program: Program) -> Result<(PathBuf, Vec<String>)> {
    let subcommand = match (program, part) {
        (Program::Upstream, Part::Metrics) => bail!("{part} is always ours"),
        (Program::Upstream, _) => {
            let name = part.upstream_name();
            let mut path = config.tools.path(name)?.to_owned();
            if KUBERNETES_PROGRAMS.contains(&name) {
                path = config.layout.program(name).into();
            }
            return Ok((path, vec![]));
        }
        (Program::Ours, Part::Metrics) => "metrics-api".into(),
        (Program::Ours, _) if part.default_program() == Program::Ours => part.to_string(),
        (Program::Ours, _) => bail!("{part} is always upstream's {}", part.upstream_name()),
    };
    Ok((config.plimsoll.clone(), vec![subcommand]))
}

async fn own_args(config: &HostConfig, part: Part, program: Program) -> Result<Vec<String>> {
    let config_flag = |name| vec![format!("--config={}", config.layout.config_file(name))];
    Ok(match part {
        Part::Etcd => etcd::args(config).await?,
        Part::Apiserver => apiserver::args(config),
        Part::Controllers => controllers::args(config, program),
        Part::Scheduler => [
            config_flag("scheduler.yaml"),
            controllers::serving_args(config),
        ]
        .concat(),
        Part::Containerd => config_flag("containerd.toml"),
        Part::Node => node::args(config),
        Part::Proxy => config_flag("proxy.yaml"),
        Part::Dns => vec![format!("-conf={}", config.layout.config_file("Corefile"))],
        Part::Metrics => metrics::args(config),
    })
}

/// A part inherits few variables. `ETCD_*` would configure etcd, and `HTTPS_PROXY` would send calls
/// to the node's own address through a proxy. Only containerd needs a proxy, to pull images.
fn environment(config: &HostConfig, part: Part) -> Vec<(OsString, OsString)> {
    let pulls_images =
        part == Part::Containerd && (config.is_lasting() || config.outside_dns.is_some());
    let is_inherited = |name: &str| {
        INHERITED_VARIABLES
            .iter()
            .any(|prefix| name.starts_with(prefix))
            || pulls_images && name.to_lowercase().ends_with("_proxy")
    };
    let mut variables: Vec<_> = env::vars_os()
        .filter(|(name, _)| name.to_str().is_some_and(is_inherited))
        .collect();
    let path = format!("{}:{}", config.layout.file("bin"), SYSTEM_FOLDERS.join(":"));
    variables.push(("PATH".into(), path.into()));
    variables
}
