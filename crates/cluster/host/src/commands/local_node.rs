//! Finding the node in a data folder, for the commands that act on one.

use std::fs;

use anyhow::{Result, bail, ensure};

use super::args::DataDirArgs;
use crate::config::{FolderLayout, HostConfig, HostSettings, Tools, node_file};
use crate::control::{ControlClient, ControlRequest};
use crate::host::HostDescription;

const RESOLVERS: &str = "/etc/resolv.conf";

/// The node in a data folder, as its host describes it, or as its files do if no host runs.
pub struct LocalNode {
    pub config: HostConfig,
    pub running: Option<HostDescription>,
}

impl LocalNode {
    pub fn find(folder: &DataDirArgs) -> Result<Self> {
        need_root()?;
        let layout = folder.layout()?;
        if let Some(client) = ControlClient::connect(layout.root()) {
            // The binary may have been upgraded, and the service not yet restarted.
            let ask_earlier_version = || {
                let client = ControlClient::connect(layout.root())?;
                client.ask(&ControlRequest::Describe, None).ok()
            };
            let running: HostDescription = client
                .ask(&ControlRequest::DescribeWithKeys, None)
                .or_else(|error| ask_earlier_version().ok_or(error))?;
            return Ok(Self {
                config: running.config.clone(),
                running: Some(running),
            });
        }
        let Some(settings) = node_file::load(&layout)? else {
            if let Ok(name) = std::env::var("PLIMSOLL_SANDBOX")
                && !layout.root().exists()
            {
                bail!("this is no node: try `plimsoll sandbox exec {name} --node node0`");
            }
            bail!(
                "{} holds no node: see --data-dir, `plimsoll up` and `plimsoll join`",
                layout.root().display()
            );
        };
        Ok(Self {
            config: lasting_config(layout, settings, Tools::default())?,
            running: None,
        })
    }

    /// Fails unless the node is a control-plane node and is running.
    pub fn running_control_plane(folder: &DataDirArgs) -> Result<HostConfig> {
        let Self { config, running } = Self::find(folder)?;
        let name = &config.node.name;
        ensure!(
            config.is_control_plane(),
            "{name} is a worker: run it on a control-plane node"
        );
        ensure!(
            running.is_some(),
            "{name} isn't running: start it with `plimsoll up`"
        );
        Ok(config)
    }
}

fn names_a_server(resolv_conf: &[u8]) -> bool {
    let mut lines = resolv_conf.split(|&byte| byte == b'\n');
    lines.any(|line| line.starts_with(b"nameserver"))
}

/// The configuration of a lasting node on this machine.
pub fn lasting_config(
    layout: FolderLayout,
    node: HostSettings,
    tools: Tools,
) -> Result<HostConfig> {
    // CoreDNS reads the file itself, and takes a comment in any encoding.
    let has_resolver = fs::read(RESOLVERS).is_ok_and(|bytes| names_a_server(&bytes));
    Ok(HostConfig {
        node,
        tools,
        plimsoll: std::env::current_exe()?,
        outside_dns: has_resolver.then(|| RESOLVERS.into()),
        etcd_data: layout.file("etcd"),
        containerd_root: layout.file("containerd"),
        node_args: vec![],
        upstream: vec![],
        layout,
    })
}

pub fn need_root() -> Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "it needs root: run it with sudo"
    );
    Ok(())
}

#[test]
fn a_comment_in_another_encoding_hides_no_name_server() {
    assert!(names_a_server(b"# caf\xe9\nnameserver 192.0.2.1\n"));
    assert!(!names_a_server(b"# nameserver 192.0.2.1\n"));
}
