//! `plimsoll snapshot save` and `restore`.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use super::args::{IdentityArgs, SnapshotArgs};
use super::local_node::{LocalNode, need_root};
use super::preflight;
use crate::config::node_file::Versioned;
use crate::config::{
    FolderLayout, HostConfig, HostSettings, LOOPBACK, NodeRole, Tools, etcd_client_url,
    etcd_peer_url,
};
use crate::etcd::Etcd;
use crate::pki::PkiFiles;
use crate::pki::key_ring::KeyRing;
use crate::state::data_folder::{DataFolder, RESTORED};
use crate::state::host_state::HostState;
use crate::state::key_plan::KeyPlan;
use crate::state::key_state::KeyState;
use crate::state::snapshot::{self, DATABASE, MANIFEST, Manifest};
use crate::util::{block_on, command, now, print_message, random_hex};

const MAX_MANIFEST_BYTES: u64 = 1 << 20;
/// A restore sets the revision to the time in seconds, times this. No cluster writes so fast, so
/// the revision passes all that clients have seen, even if a snapshot is restored twice.
const REVISIONS_PER_SECOND: i64 = 100_000;
/// What is added to the revision instead if the clock is behind.
const MIN_REVISION_BUMP: i64 = 1_000_000_000;

pub fn run(args: SnapshotArgs) -> Result<()> {
    match args {
        SnapshotArgs::Save { file, folder } => {
            save(&LocalNode::running_control_plane(&folder)?, &file)
                .with_context(|| format!("cannot save {}", file.display()))?;
            print_message(format!(
                "Saved {}. It holds every Secret and the cluster's keys: keep it safe.",
                file.display()
            ));
        }
        SnapshotArgs::Restore {
            file,
            folder,
            identity,
        } => {
            need_root()?;
            let layout = folder.layout()?;
            restore(&file, &layout, &identity)
                .with_context(|| format!("cannot restore {}", file.display()))?;
            print_message(format!(
                "Restored into {}. `plimsoll up` runs it.",
                layout.root().display()
            ));
            print_message(
                "The authorities and keys are the snapshot's: replace again any that you have \
                 replaced since.",
            );
        }
    }
    Ok(())
}

/// An existing file is replaced only once the new one is complete.
pub fn save(config: &HostConfig, file: &Path) -> Result<()> {
    let tools = Tools::find(&["etcdctl"], &[])?;
    let layout = &config.layout;
    let file = std::path::absolute(file)?;
    ensure!(
        file.metadata().map_or(true, |old| old.is_file()),
        "it isn't a plain file"
    );
    let scratch = snapshot::scratch_beside(&file)?;
    let manifest = Manifest::read(config)?;

    // etcdctl would wait for ever for a member that is down, and would save stale data from one
    // that is cut off.
    block_on(Etcd::any(layout, &[LOOPBACK]))?;
    let plan_before = key_plan(layout)?;
    let database = scratch.path().join(DATABASE);
    save_database(&tools, layout, &database)?;

    // The snapshot is of no use unless it has every key that its data needs.
    ensure!(
        PkiFiles::read(layout)?.0 == manifest.pki.0,
        "the cluster's keys changed meanwhile: try again"
    );
    // A node that has only just joined may not have fetched them yet.
    let ring = KeyRing::load(layout)?;
    for plan in [plan_before, key_plan(layout)?].iter().flatten() {
        for name in plan.needed() {
            ring.key(name)
                .context("try again once this node is ready")?;
        }
    }
    snapshot::write(&file, manifest, &database)
}

fn key_plan(layout: &FolderLayout) -> Result<Option<KeyPlan>> {
    block_on(async {
        let etcd = Etcd::local(layout).await?;
        Ok(KeyState::load(&etcd).await?.plan)
    })
}

fn save_database(tools: &Tools, layout: &FolderLayout, database: &Path) -> Result<()> {
    let identity = layout.pki("apiserver-etcd-client.pem");
    let mut etcdctl = etcd_tool(tools, "etcdctl")?;
    etcdctl
        .args(["--endpoints", &etcd_client_url(LOOPBACK)])
        .args(["--cacert", &layout.pki("etcd-ca.crt")])
        .args(["--cert", &identity, "--key", &identity])
        .args(["snapshot", "save"])
        .arg(database);
    command::run_blocking(&mut etcdctl, "").map(drop)
}

fn restore(file: &Path, layout: &FolderLayout, identity: &IdentityArgs) -> Result<()> {
    // From etcd 3.6 on, only etcdutl can restore.
    let tools = Tools::find(&["etcdctl"], &["etcdutl"])?;
    let mut archive = tar::Archive::new(File::open(file)?);
    let mut entries = archive.entries()?;
    let mut next_entry = |name: &str| match entries.next() {
        Some(Ok(entry)) if *entry.path_bytes() == *name.as_bytes() => Ok(entry),
        _ => Err(anyhow!(
            "it isn't a whole snapshot from `plimsoll snapshot save`, or is compressed: it has no \
             {name}"
        )),
    };
    let mut json = Vec::new();
    next_entry(MANIFEST)?
        .take(MAX_MANIFEST_BYTES)
        .read_to_end(&mut json)?;
    let manifest: Manifest = Versioned::parse(&json)?;
    manifest.pki.ensure_complete()?;
    let settings = restored_settings(&manifest.node, identity)?;

    let mut data = next_entry(DATABASE)?;
    let folder = DataFolder::lock_empty(layout)?;
    let database = layout.file(&format!("{DATABASE}.new"));
    let epoch = random_hex(16)?;
    let mut unpack = || {
        let copied = std::io::copy(&mut data, &mut File::create(&database)?)?;
        ensure!(copied == data.size(), "it was cut short");
        restore_database(&tools, layout, &database, &settings, &epoch)
    };
    let unpacked = unpack();
    let _ = std::fs::remove_file(&database);
    unpacked?;
    rustix::fs::syncfs(File::open(layout.root())?)?;
    let state = HostState {
        servers: vec![settings.ipv4.node],
        epoch,
        restored: true,
        has_etcd_data: true,
        step: manifest.step,
        token_key: None,
        kubernetes: manifest.kubernetes,
    };
    folder.commit(&settings, &manifest.pki, &state)
}

/// On a machine that has the saved node's addresses, the restored node is by default that node.
fn restored_settings(saved: &HostSettings, identity: &IdentityArgs) -> Result<HostSettings> {
    let is_same_machine =
        identity.node_ip.is_empty() && saved.addresses().iter().all(preflight::is_local);
    let (name, addresses) = if is_same_machine {
        let name = identity.node_name.as_ref().unwrap_or(&saved.name);
        (name.clone(), saved.addresses())
    } else {
        preflight::resolve_identity(identity, None)?
    };
    Ok(saved.for_node(&name, NodeRole::ControlPlane, &addresses)?)
}

/// Turns etcd's snapshot into the data folder of a cluster with one member.
fn restore_database(
    tools: &Tools,
    layout: &FolderLayout,
    database: &str,
    node: &HostSettings,
    epoch: &str,
) -> Result<()> {
    let tool = if tools.path("etcdutl").is_ok() {
        "etcdutl"
    } else {
        "etcdctl"
    };
    let peer = etcd_peer_url(node.ipv4.node);
    let mut restore = etcd_tool(tools, tool)?;
    restore
        .args(["snapshot", "restore", database])
        .args(["--data-dir", &layout.file(RESTORED)])
        .args(["--name", &node.name])
        .args(["--initial-cluster", &format!("{}={peer}", node.name)])
        .args(["--initial-advertise-peer-urls", &peer]);
    // With these flags, resource versions never go back, and every watch is told to start over.
    let help = tools.run_blocking(tool, "snapshot restore --help", "");
    if help.is_ok_and(|help| help.contains("--bump-revision")) {
        let mut status = etcd_tool(tools, tool)?;
        status.args(["snapshot", "status", "--write-out=json", database]);
        // If the file is damaged, the restore says so more clearly.
        let status = command::run_blocking(&mut status, "").unwrap_or_default();
        let status: Value = serde_json::from_str(&status).unwrap_or_default();
        let bump = revision_bump(status["revision"].as_i64().unwrap_or_default(), now());
        restore.args([&format!("--bump-revision={bump}"), "--mark-compacted"]);
    } else {
        print_message(format!(
            "Warning: this {tool} is too old to raise the revision, so restart the pods that watch \
             the API. scripts/setup installs a newer one."
        ));
    }
    // The cluster gets a new ID, so that no member of the old one takes this member for its peer.
    restore.args(["--initial-cluster-token", epoch]);
    command::run_blocking(&mut restore, "").map(drop)
}

fn revision_bump(revision: i64, now_seconds: i64) -> i64 {
    match now_seconds * REVISIONS_PER_SECOND - revision {
        bump @ 1.. => bump,
        _ => MIN_REVISION_BUMP,
    }
}

fn etcd_tool(tools: &Tools, name: &str) -> Result<Command> {
    let mut command = Command::new(tools.path(name)?);
    command.env_clear().env("ETCDCTL_API", "3");
    Ok(command)
}

#[test]
fn a_later_restore_of_any_snapshot_gets_a_higher_revision() {
    let restored = |revision, time| revision + revision_bump(revision, time);
    let time = 1_800_000_000;
    let first = restored(500, time);
    let second = restored(first + 9_000, time + 10);
    assert!(second > first + 90_000 && restored(500, time + 20) > second + 90_000);
    assert!(restored(second, 0) > second + 90_000);
}
