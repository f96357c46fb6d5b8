//! What the host process prepares for the processes inside, and what the two sides then say to each other.

use std::env;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{DirBuilderExt, chown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::args::Start;
use super::publish::{Mapping, Published};
use super::{mounts, network};
use crate::cluster::{API_PORT, Cluster};
use crate::credentials;
use crate::layout::Layout;
use crate::parts::{self, Part, Program};
use crate::tools::{self, Tools};

/// Programs that the parts or COMMAND look for on PATH.
const ON_PATH: [&str; 7] = ["kubectl", "ctr", "containerd-shim-runc-v2", "runc", "ip", "iptables", "nft"];

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    pub name: String,
    pub cluster: Cluster,
    pub upstream: Vec<Part>,
    pub logs: PathBuf,
    pub timeout_seconds: u32,
    /// None for a detached sandbox.
    pub command: Option<Vec<OsString>>,
    /// The rest are descriptors that process 1 inherits. This one is the socket to the host process.
    pub channel: RawFd,
    pub archives: Vec<(String, RawFd)>,
    /// Listeners in the host's network: the API's, and others with the node's port that each leads to.
    pub api_listener: RawFd,
    pub listeners: Vec<(RawFd, u16)>,
}

/// From the supervisor to the host process.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    PartReady(Part),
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

pub fn program(upstream: &[Part], part: Part) -> Program {
    if upstream.contains(&part) { Program::Upstream } else { part.default_program() }
}

pub fn find_tools(start: &Start) -> Result<Tools> {
    let upstream = Part::value_variants().iter().filter(|&&part| program(&start.upstream, part) == Program::Upstream);
    let mut needed: Vec<_> = upstream.map(|part| part.upstream_name()).chain(ON_PATH).collect();
    needed.extend(["busybox", tools::CNI]);
    needed.extend((!start.offline).then_some("slirp4netns"));
    Tools::find(&needed, &[Part::Node, Part::Scheduler, Part::Controllers].map(Part::upstream_name))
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
        ensure!(!start.dual_stack || Path::new("/proc/sys/net/ipv6").exists(), "--dual-stack: this kernel has no IPv6");
        let cluster = Cluster {
            layout: layout.clone(),
            tools,
            plimsoll: env::current_exe()?,
            node_name: network::NODE_NAME.into(),
            ipv4: network::ipv4(),
            ipv6: start.dual_stack.then(network::ipv6),
            outside_dns: (!start.offline).then(|| network::OUTSIDE_DNS.into()),
            etcd_data: format!("{}/etcd", mounts::IN_MEMORY),
            containerd_root: match start.images_on_disk {
                true => layout.file("containerd"),
                false => format!("{}/containerd", mounts::IN_MEMORY),
            },
            node_args: start.node_arg.clone(),
        };
        fill_folder(&cluster, start)?;
        let logs = start.logs.clone().unwrap_or_else(|| layout.file("logs").into());
        let made = fs::create_dir_all(&logs).and_then(|()| logs.canonicalize());
        let logs = made.with_context(|| format!("cannot use {} for logs", logs.display()))?;

        let mut inherited = vec![];
        let mut pass = |fd: OwnedFd| inherited.push_mut(fd).as_raw_fd();
        let (mut archives, mut listeners) = (vec![], vec![]);
        for path in &start.image {
            let file = File::open(path).with_context(|| format!("cannot read the image archive {}", path.display()))?;
            archives.push((path.display().to_string(), pass(file.into())));
        }
        for mapping in &start.publish {
            listeners.push((pass(mapping.listen()?.into()), mapping.port));
        }
        // After the user's ports, so that this free one can't be among them.
        let api = Mapping { host_port: 0, port: API_PORT }.listen()?;
        export_kubeconfig(layout, name, &format!("https://{}", api.local_addr()?))?;
        let plan = Self {
            name: name.into(),
            cluster,
            upstream: start.upstream.clone(),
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
    for (mode, names) in [
        (0o700, &["pki", "config", "config/node.d", "manifests", "kubelet", "volumes", "var-log"][..]),
        (0o755, &["bin", "logs"]),
    ] {
        names.iter().try_for_each(|name| DirBuilder::new().mode(mode).create(layout.file(name)))?;
    }
    for name in ON_PATH {
        symlink(cluster.tools.path(name)?, layout.file(&format!("bin/{name}")))?;
    }
    symlink(&cluster.plimsoll, layout.file("bin/plimsoll"))?;
    for (number, path) in start.node_config.iter().enumerate() {
        let text = fs::read(path).with_context(|| format!("cannot read the node configuration {}", path.display()))?;
        fs::write(layout.config(&format!("node.d/{number:03}-option.conf")), text)?;
    }
    credentials::generate(cluster)?;
    parts::configure(cluster)
}

fn export_kubeconfig(layout: &Layout, name: &str, server: &str) -> Result<()> {
    let path = layout.file("kubeconfig");
    credentials::export_admin(layout, path.as_ref(), &format!("plimsoll-{name}"), server)?;
    let id = |variable| env::var(variable).ok()?.parse().ok();
    Ok(chown(&path, id("SUDO_UID"), id("SUDO_GID"))?)
}
