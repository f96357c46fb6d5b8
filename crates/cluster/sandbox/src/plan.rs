//! What the host process prepares for the processes inside, and what the two sides then say to each
//! other.

use std::env;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::args::Start;
use super::publish::{Mapping, Published};
use super::{fleet, mounts, network};
use plimsoll_host::cluster::{API_PORT, Cluster};
use plimsoll_host::credentials::authorities::Secrets;
use plimsoll_host::layout::Layout;
use plimsoll_host::tools::Tools;
use plimsoll_host::{host, parts};

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    pub name: String,
    /// The only node, or with several the namespace that holds them.
    pub cluster: Cluster,
    pub nodes: u8,
    pub control_planes: u8,
    pub images_on_disk: bool,
    /// Where the host's network reaches the API.
    pub api_url: String,
    pub logs: PathBuf,
    pub timeout_seconds: u32,
    /// None for a detached sandbox.
    pub command: Option<Vec<OsString>>,
    /// The rest are descriptors that process 1 inherits. This one is the socket to the host
    /// process.
    pub channel: RawFd,
    pub archives: Vec<(String, RawFd)>,
    /// Listeners in the host's network: the API's, and others with the node's port that each leads
    /// to.
    pub api_listener: RawFd,
    pub listeners: Vec<(RawFd, u16)>,
}

/// From the supervisor to the host process.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// Or one of several nodes.
    PartReady(String),
    Ready(Vec<Published>),
    Failed(String),
    /// Process 1 is about to exit.
    Ending,
}

/// From the host process to the supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// The host process has finished with the terminal, so COMMAND may have it.
    Proceed,
    /// A signal from the terminal has reached COMMAND too.
    Signal { number: i32, from_terminal: bool },
}

impl Plan {
    pub fn path(layout: &Layout) -> String {
        layout.config("plan.json")
    }

    /// Fills the folder. Also returns the descriptors that the plan names, `channel` among them.
    pub fn prepare(
        start: &Start,
        name: &str,
        layout: &Layout,
        tools: Tools,
        channel: OwnedFd,
    ) -> Result<(Self, Vec<OwnedFd>)> {
        ensure!(
            !start.dual_stack || Path::new("/proc/sys/net/ipv6").exists(),
            "--dual-stack: this kernel has no IPv6"
        );
        let first = network::settings(start.dual_stack, start.cert_lifetime);
        let cluster = Cluster {
            node: if start.nodes > 1 {
                network::renumbered(&first, network::HUB)
            } else {
                first
            },
            upstream: start.upstream.clone(),
            layout: layout.clone(),
            tools,
            plimsoll: env::current_exe()?,
            outside_dns: (!start.offline).then(|| network::OUTSIDE_DNS.into()),
            etcd_data: format!("{}/etcd", mounts::IN_MEMORY),
            containerd_root: match start.images_on_disk {
                true => layout.file("containerd"),
                false => format!("{}/containerd", mounts::IN_MEMORY),
            },
            node_args: start.node_arg.clone(),
        };
        fill_folder(&cluster, start)?;
        let logs = start
            .logs
            .clone()
            .unwrap_or_else(|| layout.file("logs").into());
        let made = fs::create_dir_all(&logs).and_then(|()| logs.canonicalize());
        let logs = made.with_context(|| format!("cannot use {} for logs", logs.display()))?;

        let mut inherited = vec![];
        let mut pass = |fd: OwnedFd| inherited.push_mut(fd).as_raw_fd();
        let (mut archives, mut listeners) = (vec![], vec![]);
        for path in &start.image {
            let file = File::open(path)
                .with_context(|| format!("cannot read the image archive {}", path.display()))?;
            archives.push((path.display().to_string(), pass(file.into())));
        }
        for mapping in &start.publish {
            listeners.push((pass(mapping.listen()?.into()), mapping.port));
        }
        // After the user's ports, so that this free one can't be among them.
        let api = Mapping {
            host_port: 0,
            port: API_PORT,
        }
        .listen()?;
        let plan = Self {
            name: name.into(),
            cluster,
            nodes: start.nodes,
            control_planes: start.control_planes,
            images_on_disk: start.images_on_disk,
            api_url: format!("https://{}", api.local_addr()?),
            logs,
            timeout_seconds: start.timeout,
            command: (!start.detach).then(|| start.command.clone()),
            channel: pass(channel),
            archives,
            api_listener: pass(api.into()),
            listeners,
        };
        fs::write(Self::path(layout), serde_json::to_vec(&plan)?)?;
        Ok((plan, inherited))
    }
}

fn fill_folder(cluster: &Cluster, start: &Start) -> Result<()> {
    let layout = &cluster.layout;
    for name in mounts::FOLDERS
        .into_iter()
        .chain(["config", "config/node.d"])
    {
        DirBuilder::new().mode(0o700).create(layout.file(name))?;
    }
    DirBuilder::new().mode(0o755).create(layout.file("logs"))?;
    parts::add_node_configs(layout, &start.node_config)?;
    if start.nodes > 1 {
        DirBuilder::new()
            .mode(0o700)
            .create(layout.file(fleet::FOLDER))?;
        return parts::link_programs(cluster);
    }
    Secrets::of_new_cluster()?.write(layout)?;
    host::prepare(cluster)
}
