//! `plimsoll token`.

use std::io::Write;

use anyhow::{Result, ensure};

use super::args::TokenArgs;
use super::local_node::LocalNode;
use crate::config::NodeRole;
use crate::join::create_join_args;
use crate::pki::kubeconfig;

pub async fn run(args: TokenArgs) -> Result<()> {
    let config = LocalNode::running_control_plane(&args.folder)?;
    ensure!(
        config.is_lasting(),
        "a sandbox of one node can't be joined: see its --nodes"
    );
    let role = if args.control_plane {
        NodeRole::ControlPlane
    } else {
        NodeRole::Worker
    };
    let admin = kubeconfig::admin_client(&config.layout).await?;
    let server = config.node.ipv4.node;
    let words = create_join_args(&config.layout, &admin, server, role, args.ttl).await?;
    Ok(writeln!(std::io::stdout(), "plimsoll {}", words.join(" "))?)
}
