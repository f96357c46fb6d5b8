//! `plimsoll snapshot`. A snapshot is a tar archive of `cluster.json` and etcd's own snapshot,
//! `etcd.db`.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::args::{Identity, SnapshotArgs};
use super::{checks, need_root, say, up};
use crate::cluster::{Cluster, LOOPBACK, Role, Settings};
use crate::credentials::authorities::Secrets;
use crate::etcd;
use crate::folder::{RESTORED, Versioned};
use crate::keys::ring::Ring;
use crate::keys::state::State;
use crate::layout::Layout;
use crate::objects::shared::Known;
use crate::tools::Tools;
use crate::util::{random_hex, run_blocking};

const MANIFEST: &str = "cluster.json";
const DATABASE: &str = "etcd.db";
const LONGEST_MANIFEST: u64 = 1 << 20;

/// This is a stored format.
#[derive(Serialize, Deserialize)]
struct Manifest {
    node: Settings,
    pki: Secrets,
    /// See [`Known::step`].
    step: u64,
}

pub fn run(args: SnapshotArgs) -> Result<()> {
    match args {
        SnapshotArgs::Save { file, folder } => {
            save(&folder.running_control_plane()?, &file)
                .with_context(|| format!("cannot save {}", file.display()))?;
            say(format!(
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
            say(format!(
                "Restored into {}. `plimsoll up` runs it.",
                layout.root().display()
            ));
            say(
                "The authorities and keys are the snapshot's: replace again any that you have \
                 replaced since."
                    .into(),
            );
        }
    }
    Ok(())
}

fn etcd_tool(tools: &Tools, name: &str) -> Result<Command> {
    let mut command = Command::new(tools.path(name)?);
    command.env_clear().env("ETCDCTL_API", "3");
    Ok(command)
}

/// An older file of that name stays until the new one is whole.
fn save(cluster: &Cluster, file: &Path) -> Result<()> {
    let (tools, layout, file) = (
        Tools::find(&["etcdctl"], &[])?,
        &cluster.layout,
        std::path::absolute(file)?,
    );
    ensure!(
        file.metadata().map_or(true, |old| old.is_file()),
        "it isn't a plain file"
    );
    let parent = file.parent().context("it has no folder")?;
    let scratch = tempfile::Builder::new()
        .prefix(".plimsoll-")
        .permissions(private())
        .tempdir_in(parent)?;
    let manifest = || {
        anyhow::Ok(Manifest {
            node: cluster.node.clone(),
            pki: Secrets::read(layout)?,
            step: Known::load(layout)?.step,
        })
    };
    let (before, database, identity) = (
        manifest()?,
        scratch.path().join(DATABASE),
        layout.pki("apiserver-etcd-client.pem"),
    );
    let mut command = etcd_tool(&tools, "etcdctl")?;
    command.args([
        "--endpoints",
        &etcd::client_url(LOOPBACK),
        "--cacert",
        &layout.pki("etcd-ca.crt"),
    ]);
    // etcdctl would wait for ever for a member that is down, and save what is stale from one that
    // is cut off.
    crate::util::block_on(async { etcd::Etcd::any(layout, &[LOOPBACK]).await.map(drop) })?;
    let plan = || {
        crate::util::block_on(async {
            Ok(State::load(&etcd::Etcd::local(layout).await?).await?.plan)
        })
    };
    let plan_before = plan()?;
    run_blocking(
        command
            .args(["--cert", &identity, "--key", &identity, "snapshot", "save"])
            .arg(&database),
        "",
    )?;
    ensure!(
        manifest()?.pki.0 == before.pki.0,
        "the cluster's keys changed meanwhile: try again"
    );
    // A node that has only just joined may have yet to fetch them.
    let ring = Ring::load(layout)?;
    for plan in [plan_before, plan()?].iter().flatten() {
        plan.needed()
            .try_for_each(|name| ring.key(name).map(drop))
            .context("try again once this node is ready")?;
    }

    let mut archive = tar::Builder::new(tempfile::NamedTempFile::new_in(scratch.path())?);
    let has_ring = before.pki.has_ring();
    let text = serde_json::to_vec_pretty(&Versioned::new(before, has_ring))?;
    let mut header = tar::Header::new_gnu();
    header.set_mode(0o600);
    header.set_size(text.len() as u64);
    archive.append_data(&mut header, MANIFEST, &*text)?;
    archive.sparse(false);
    archive.append_path_with_name(&database, DATABASE)?;
    archive
        .into_inner()
        .and_then(|draft| draft.as_file().sync_all().map(|()| draft))?
        .persist(&file)?;
    Ok(File::open(parent)?.sync_all()?)
}

fn private() -> std::fs::Permissions {
    std::os::unix::fs::PermissionsExt::from_mode(0o700)
}

fn restore(file: &Path, layout: &Layout, identity: &Identity) -> Result<()> {
    // From 3.6 on, only etcdutl restores.
    let tools = Tools::find(&["etcdctl"], &["etcdutl"])?;
    let mut archive = tar::Archive::new(File::open(file)?);
    let mut entries = archive.entries()?;
    let mut next = |name: &str| {
        let entry = entries
            .next()
            .and_then(Result::ok)
            .filter(|entry| *entry.path_bytes() == *name.as_bytes());
        entry.with_context(|| {
            format!(
                "it isn't a whole snapshot from `plimsoll snapshot save`, or is compressed: it \
                 has no {name}"
            )
        })
    };
    let mut text = Vec::new();
    next(MANIFEST)?
        .take(LONGEST_MANIFEST)
        .read_to_end(&mut text)?;
    let manifest: Manifest = Versioned::parse(&text)?;
    manifest.pki.are_complete()?;
    let saved = &manifest.node;
    let (name, addresses) =
        match identity.node_ip.is_empty() && saved.addresses().iter().all(checks::is_local) {
            true => (
                identity.node_name.clone().unwrap_or(saved.name.clone()),
                saved.addresses(),
            ),
            false => identity.resolve(None)?,
        };
    let settings = manifest
        .node
        .for_node(&name, Role::ControlPlane, &addresses)
        .map_err(|cause| anyhow!(cause))?;

    let (mut data, folder) = (next(DATABASE)?, up::lock_empty(layout)?);
    let database = layout.file(&format!("{DATABASE}.new"));
    let (peer, epoch) = (etcd::peer_url(settings.ipv4.node), random_hex(16)?);
    let mut unpack = || {
        ensure!(
            std::io::copy(&mut data, &mut File::create(&database)?)? == data.size(),
            "it was cut short"
        );
        let tool = if tools.path("etcdutl").is_ok() {
            "etcdutl"
        } else {
            "etcdctl"
        };
        let mut command = etcd_tool(&tools, tool)?;
        command.args([
            "snapshot",
            "restore",
            &database,
            "--data-dir",
            &layout.file(RESTORED),
            "--name",
            &name,
        ]);
        command.args([
            "--initial-cluster",
            &format!("{name}={peer}"),
            "--initial-advertise-peer-urls",
            &peer,
        ]);
        // From 3.5 on. Versions then never go back, and every watch that was open is told to start
        // over.
        if tools
            .run_blocking(tool, "snapshot restore --help", "")
            .is_ok_and(|help| help.contains("--bump-revision"))
        {
            command.args(["--bump-revision=1000000000", "--mark-compacted"]);
        }
        // A new ID, so that no member of the old cluster takes this one for its peer.
        run_blocking(command.args(["--initial-cluster-token", &epoch]), "")
    };
    let unpacked = unpack();
    let _ = std::fs::remove_file(&database);
    unpacked?;
    rustix::fs::syncfs(File::open(layout.root())?)?;
    let known = Known {
        servers: vec![settings.ipv4.node],
        epoch,
        restored: true,
        has_etcd_data: true,
        step: manifest.step,
        token_key: None,
    };
    folder.commit(&settings, &manifest.pki, &known)
}
