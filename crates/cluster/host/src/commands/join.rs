//! `plimsoll join`: joins a cluster, and runs the new node.

use std::fs;
use std::net::IpAddr;

use anyhow::{Result, ensure};

use super::args::JoinArgs;
use super::preflight::{self, Requirements};
use super::run_node;
use crate::config::{FolderLayout, HostSettings, NodeRole};
use crate::join::client::{CLAIM_FILE, JoinClient};
use crate::pki::authorities;
use crate::state::data_folder::DataFolder;
use crate::state::host_state::HostState;
use crate::util::block_on;

pub fn run(args: JoinArgs) -> Result<()> {
    let layout = args.folder.layout()?;
    let role = if args.control_plane {
        NodeRole::ControlPlane
    } else {
        NodeRole::Worker
    };
    let existing = run_node::lock_existing(&layout)?;
    let archives = run_node::open_archives(&args.running)?;
    let check_machine = |addresses: &[IpAddr], neighbour, recorded| {
        preflight::check(&Requirements {
            role,
            upstream: &args.running.upstream,
            addresses,
            ranges: &[],
            neighbour,
            wanted: args.running.kubernetes,
            recorded,
        })
    };

    // The same command runs a node that has already joined, so that a service can use it.
    if let Some((folder, stored)) = &existing
        && !stored.left
    {
        ensure!(
            is_same_cluster(&layout, stored, &args)? && stored.role == role,
            "this machine is a node of another cluster or role: `plimsoll down --purge` first"
        );
        run_node::ensure_same_identity(stored, &args.identity)?;
        let recorded = run_node::recorded_kubernetes(&existing)?;
        let programs = check_machine(&stored.addresses(), None, recorded)?;
        return run_node::run(folder, stored.clone(), programs, args.running, archives);
    }

    let (name, addresses) = preflight::resolve_identity(&args.identity, Some(args.server))?;
    let programs = check_machine(&addresses, Some(args.server), None)?;
    let folder = match existing {
        Some((folder, _)) => {
            folder.set_aside()?;
            folder.begin()?;
            folder
        }
        None => DataFolder::lock_empty(&layout)?,
    };
    let client = JoinClient {
        server: args.server,
        token: args.token,
        ca_hash: args.ca_hash,
        kubernetes: programs.kubernetes,
    };
    let mut response = block_on(client.join(&layout, &name, role, &addresses))?;
    response.state.kubernetes = Some(programs.kubernetes);
    folder.commit(&response.settings, &response.pki, &response.state)?;
    let _ = fs::remove_file(layout.file(CLAIM_FILE));
    run_node::run(&folder, response.settings, programs, args.running, archives)
}

/// The hash no longer matches once the authority has been replaced. So for a node that joined, a
/// known server's address is enough too.
fn is_same_cluster(layout: &FolderLayout, stored: &HostSettings, args: &JoinArgs) -> Result<bool> {
    let trusted = authorities::trusted(layout, authorities::CLUSTER)?;
    if trusted
        .iter()
        .any(|authority| authorities::hash(authority) == args.ca_hash)
    {
        return Ok(true);
    }
    Ok(!stored.uid.is_empty() && HostState::load(layout)?.servers.contains(&args.server))
}
