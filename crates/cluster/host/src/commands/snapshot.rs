//! `plimsoll snapshot`. A snapshot is a tar archive of a manifest, `cluster.json`, and etcd's own
//! snapshot, `etcd.db`.

use std::fs::{File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use plimsoll_base::atomic_file::{self, Durability};
use serde::{Deserialize, Serialize};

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
use crate::util::{block_on, command, print_message, random_hex};

const MANIFEST: &str = "cluster.json";
const DATABASE: &str = "etcd.db";
const MAX_MANIFEST_BYTES: u64 = 1 << 20;

/// What a restore needs beside etcd's data. This is a stored format.
#[derive(Serialize, Deserialize)]
struct Manifest {
    node: HostSettings,
    pki: PkiFiles,
    /// See [`HostState::step`].
    step: u64,
}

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
fn save(config: &HostConfig, file: &Path) -> Result<()> {
    let tools = Tools::find(&["etcdctl"], &[])?;
    let layout = &config.layout;
    let file = std::path::absolute(file)?;
    ensure!(
        file.metadata().map_or(true, |old| old.is_file()),
        "it isn't a plain file"
    );
    let parent = file.parent().context("it has no folder")?;
    let scratch = tempfile::Builder::new()
        .prefix(".plimsoll-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(parent)?;
    let manifest = Manifest {
        node: config.node.clone(),
        pki: PkiFiles::read(layout)?,
        step: HostState::load(layout)?.step,
    };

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
    let draft = tempfile::NamedTempFile::new_in(scratch.path())?;
    write_archive(draft.as_file(), manifest, &database)?;
    Ok(atomic_file::commit(
        draft.as_file(),
        draft.path(),
        &file,
        Durability::PowerCut,
    )?)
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

fn write_archive(file: &File, manifest: Manifest, database: &Path) -> Result<()> {
    let has_ring = manifest.pki.has_ring();
    let json = serde_json::to_vec_pretty(&Versioned::new(manifest, has_ring))?;
    let mut header = tar::Header::new_gnu();
    header.set_mode(0o600);
    header.set_size(json.len() as u64);
    let mut archive = tar::Builder::new(file);
    archive.append_data(&mut header, MANIFEST, &*json)?;
    archive.sparse(false);
    archive.append_path_with_name(database, DATABASE)?;
    Ok(archive.finish()?)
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
    // etcd has these flags from 3.5 on. With them, resource versions never go back, and every open
    // watch is told to start over.
    let help = tools.run_blocking(tool, "snapshot restore --help", "");
    if help.is_ok_and(|help| help.contains("--bump-revision")) {
        restore.args(["--bump-revision=1000000000", "--mark-compacted"]);
    }
    // The cluster gets a new ID, so that no member of the old one takes this member for its peer.
    restore.args(["--initial-cluster-token", epoch]);
    command::run_blocking(&mut restore, "").map(drop)
}

fn etcd_tool(tools: &Tools, name: &str) -> Result<Command> {
    let mut command = Command::new(tools.path(name)?);
    command.env_clear().env("ETCDCTL_API", "3");
    Ok(command)
}
