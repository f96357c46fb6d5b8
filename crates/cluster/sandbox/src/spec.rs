//! What the launcher prepares for the processes inside, and the messages that the two sides then
//! exchange.

use std::env;
use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use plimsoll_host::config::{API_PORT, FolderLayout, HostConfig, Tools};
use plimsoll_host::embed::{self, ImageArchive};
use plimsoll_model::Version;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::args::StartArgs;
use crate::isolation::process::ReceivedSignal;
use crate::isolation::{mounts, network};
use crate::publish::{PortMapping, PublishedPort};
use crate::{folder, slirp};

/// A sandbox's description, which the launcher passes to init in a file. This is a stored format: a
/// node that boots after an upgrade reads it with the new binary.
#[derive(Debug, Serialize, Deserialize)]
pub struct SandboxSpec {
    pub name: String,
    /// The only node. With several nodes, it describes the switch.
    #[serde(rename = "cluster")]
    pub config: HostConfig,
    pub nodes: u8,
    pub control_planes: u8,
    pub images_on_disk: bool,
    /// The version that several nodes begin with.
    #[serde(default)]
    pub kubernetes: Option<Version>,
    /// Where the API is reached from the machine's network.
    pub api_url: String,
    pub logs: PathBuf,
    timeout_seconds: u32,
    /// It is `None` for a detached sandbox, and empty for the user's shell.
    pub command: Option<Vec<OsString>>,
    #[serde(flatten)]
    pub inherited: InheritedFds,
}

/// The descriptors that the launcher opens and init inherits.
#[derive(Debug, Serialize, Deserialize)]
pub struct InheritedFds {
    /// The socket to the launcher.
    pub channel: RawFd,
    /// Each image archive, after its name.
    pub archives: Vec<(String, RawFd)>,
    /// The listener for the API, in the machine's network.
    pub api_listener: RawFd,
    /// The listeners for `--publish`, each with the node's port that it leads to.
    pub listeners: Vec<(RawFd, u16)>,
}

/// A message from inside the sandbox to the launcher.
#[derive(Debug, Serialize, Deserialize)]
pub enum SupervisorMessage {
    /// The part with this name is ready. With several nodes, it names a node.
    PartReady(String),
    /// The cluster can run pods.
    Ready(Vec<PublishedPort>),
    /// The sandbox has failed, with this message for the user.
    Failed(String),
    /// init is about to exit.
    Ending,
}

/// A message from the launcher to the supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum LauncherMessage {
    /// The launcher has finished printing, so COMMAND may have the terminal.
    Proceed,
    Signal(ReceivedSignal),
}

/// Sends a message as one line of JSON. A failure is ignored: if the other side is gone, the
/// sandbox is ending anyway.
pub fn send(mut channel: &UnixStream, message: &impl Serialize) {
    if let Ok(line) = serde_json::to_string(message) {
        let _ = channel.write_all((line + "\n").as_bytes());
    }
}

/// The messages from the other side, until it closes the channel. Reading blocks.
pub fn messages<T: DeserializeOwned>(channel: UnixStream) -> impl Iterator<Item = T> {
    BufReader::new(channel)
        .lines()
        .map_while(|line| serde_json::from_str(&line.ok()?).ok())
}

impl SandboxSpec {
    /// Where the launcher saves it.
    pub fn path(&self) -> String {
        self.config.layout.config_file("plan.json")
    }

    pub fn load(path: &Path) -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(path)?)?)
    }

    /// How long the cluster, or a part that is started by hand, may take to start.
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.into())
    }

    pub fn has_several_nodes(&self) -> bool {
        self.nodes > 1
    }

    /// Fills the sandbox's folder, and saves the spec there. Also returns the descriptors that it
    /// names, including `channel`.
    pub fn prepare(
        args: &StartArgs,
        name: &str,
        layout: &FolderLayout,
        tools: Tools,
        channel: OwnedFd,
    ) -> Result<(Self, Vec<OwnedFd>)> {
        let config = host_config(args, layout, tools)?;
        fill_folder(&config, args)?;
        let logs = args
            .logs
            .clone()
            .unwrap_or_else(|| layout.file("logs").into());
        let created = fs::create_dir_all(&logs).and_then(|()| logs.canonicalize());
        let logs = created.with_context(|| format!("cannot use {} for logs", logs.display()))?;

        let mut descriptors = Vec::new();
        let mut pass = |fd: OwnedFd| descriptors.push_mut(fd).as_raw_fd();
        let mut archives = Vec::new();
        for path in &args.image {
            let archive = ImageArchive::open(path)?;
            archives.push((archive.name, pass(archive.file.into())));
        }
        let mut listeners = Vec::new();
        for mapping in &args.publish {
            listeners.push((pass(mapping.listen()?.into()), mapping.port));
        }
        // The API gets a free port only now, so that it can't take one that the user asked for.
        let api = PortMapping {
            host_port: 0,
            port: API_PORT,
        }
        .listen()?;

        let spec = Self {
            name: name.into(),
            config,
            nodes: args.nodes,
            control_planes: args.control_planes,
            images_on_disk: args.images_on_disk,
            kubernetes: args.kubernetes,
            api_url: format!("https://{}", api.local_addr()?),
            logs,
            timeout_seconds: args.timeout,
            command: (!args.detach).then(|| args.command.clone()),
            inherited: InheritedFds {
                channel: pass(channel),
                archives,
                api_listener: pass(api.into()),
                listeners,
            },
        };
        fs::write(spec.path(), serde_json::to_vec(&spec)?)?;
        Ok((spec, descriptors))
    }
}

fn host_config(args: &StartArgs, layout: &FolderLayout, tools: Tools) -> Result<HostConfig> {
    ensure!(
        !args.dual_stack || Path::new("/proc/sys/net/ipv6").exists(),
        "--dual-stack: this kernel has no IPv6"
    );
    let mut node = network::first_node(args.dual_stack, args.cert_lifetime);
    if args.nodes > 1 {
        node = network::renumbered(&node, network::SWITCH);
    }
    let containerd_root = if args.images_on_disk {
        layout.file("containerd")
    } else {
        format!("{}/containerd", mounts::IN_MEMORY)
    };
    Ok(HostConfig {
        node,
        layout: layout.clone(),
        tools,
        plimsoll: env::current_exe()?,
        outside_dns: (!args.offline).then(|| slirp::OUTSIDE_DNS.into()),
        etcd_data: format!("{}/etcd", mounts::IN_MEMORY),
        containerd_root,
        node_args: args.node_arg.clone(),
        upstream: args.upstream.clone(),
    })
}

fn fill_folder(config: &HostConfig, args: &StartArgs) -> Result<()> {
    let layout = &config.layout;
    let create = |name, mode| DirBuilder::new().mode(mode).create(layout.file(name));
    for name in mounts::FOLDERS
        .into_iter()
        .chain(["config", "config/node.d"])
    {
        create(name, 0o700)?;
    }
    create("logs", 0o755)?;
    embed::add_node_configs(layout, &args.node_config)?;
    if args.nodes > 1 {
        create(folder::NODES, 0o700)?;
        embed::link_programs(config)
    } else {
        embed::prepare_throwaway(config)
    }
}
