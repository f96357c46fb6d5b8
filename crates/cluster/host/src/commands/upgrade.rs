//! `plimsoll upgrade`. It checks, fetches and saves a snapshot, and the running host does the rest.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::args::UpgradeArgs;
use super::local_node::LocalNode;
use crate::config::HostConfig;
use crate::control::{ControlClient, ControlRequest};
use crate::state::host_state::HostState;
use crate::state::snapshot;
use crate::util::{block_on, joined, print_message};
use crate::versions::{fetch, nodes, skew};

pub fn run(args: UpgradeArgs) -> Result<()> {
    let LocalNode { config, running } = LocalNode::find(&args.folder)?;
    let HostConfig { layout, node, .. } = &config;
    let name = &node.name;
    ensure!(
        config.is_lasting(),
        "a sandbox of one node can't be upgraded: see `sandbox --kubernetes`"
    );
    let running =
        running.with_context(|| format!("{name} isn't running: start it with `plimsoll up`"))?;
    ensure!(
        running.ready,
        "{name} is still starting: see `plimsoll status`"
    );
    ensure!(
        args.snapshot.is_none() || config.is_control_plane(),
        "--snapshot is for the control plane"
    );
    let from = (HostState::load(layout)?.kubernetes)
        .with_context(|| format!("{name} runs an earlier version of Plimsoll: restart it first"))?;

    let mut others = block_on(nodes::list(layout)).context("cannot read the nodes' versions")?;
    others.retain(|other| other.name != *name);
    // The minor is checked before anything is fetched, and the patch once it is known.
    skew::check_upgrade(node.role, from, args.version, &others)?;
    let to = if args.version == from {
        from
    } else {
        fetch::kubernetes(args.version)?
    };
    if to == from {
        print_message(format!("{name} runs Kubernetes {to} already."));
        return Ok(());
    }
    skew::check_upgrade(node.role, from, to, &others)?;
    if let Some(warning) = skew::untested(to) {
        print_message(format!("Warning: {warning}."));
    }

    if config.is_control_plane() {
        let default = || snapshot::path_before(layout, "kubernetes", to);
        let file = args.snapshot.map_or_else(default, Ok)?;
        super::snapshot::save(&config, &file)
            .with_context(|| format!("cannot save {}, so nothing was changed", file.display()))?;
        print_message(format!("Saved {}.", file.display()));
    }
    print_message(format!("Moving {name} from Kubernetes {from} to {to}."));
    let host =
        ControlClient::connect(layout.root()).with_context(|| format!("{name} has stopped"))?;
    host.ask::<Value>(&ControlRequest::Upgrade(to), None)?;
    print_message(format!("{name} runs Kubernetes {to}."));

    others.retain(|other| other.oldest().is_some_and(|version| version < to));
    others.sort_by_key(|other| !other.is_control_plane);
    if !others.is_empty() {
        let names = joined(others.iter().map(|other| &other.name), ", ");
        print_message(format!("Next, run `plimsoll upgrade {to}` on: {names}."));
    }
    Ok(())
}
