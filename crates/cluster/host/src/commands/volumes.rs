//! Finding the persistent volumes that `down --purge` would delete, and asking the user first.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, BufRead, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};
use plimsoll_api::escape;
use serde_json::Value;

use super::machine;
use super::table::table;
use crate::api::text;
use crate::config::HostConfig;
use crate::pki::kubeconfig;
use crate::util::{print_message, removal};

const COLLECTION: &str = "/api/v1/persistentvolumes";
/// The API only adds to what the disk shows, so a purge goes on without it after this long.
const API_TIMEOUT: Duration = Duration::from_secs(10);

pub struct PurgedVolume {
    name: String,
    /// The claim's `NAMESPACE/NAME`, if the API told us.
    claim: Option<String>,
}

/// Volumes by their folders.
pub type PurgedVolumes = BTreeMap<PathBuf, PurgedVolume>;

/// The volumes that our provisioner made. All of them count, since only the API could tell that one
/// is no longer wanted.
pub fn on_disk() -> Result<PurgedVolumes> {
    let folder = match Path::new(machine::VOLUMES).canonicalize() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(PurgedVolumes::new()),
        folder => folder?,
    };
    let mounts = removal::mount_points()?;
    let mut volumes = PurgedVolumes::new();
    for entry in
        fs::read_dir(&folder).with_context(|| format!("cannot list {}", folder.display()))?
    {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name != "lost+found" && !name.starts_with('.') && !mounts.contains(&entry.path()) {
            volumes.insert(entry.path(), PurgedVolume { name, claim: None });
        }
    }
    Ok(volumes)
}

/// The volumes on disk, with their claims. It also has those that were made by hand in a folder
/// that a purge empties.
pub async fn to_be_purged(config: &HostConfig) -> Result<PurgedVolumes> {
    let mut volumes = on_disk()?;
    let Ok(Ok(objects)) = tokio::time::timeout(API_TIMEOUT, fetch(config, &volumes)).await else {
        return Ok(volumes);
    };
    let purged_folders: Vec<_> = machine::PODS_DATA
        .iter()
        .map(Path::new)
        .chain([config.layout.root()])
        .filter_map(|folder| folder.canonicalize().ok())
        .collect();
    for (path, volume) in objects.iter().filter_map(parse) {
        if let Ok(path) = path.canonicalize()
            && purged_folders.iter().any(|folder| path.starts_with(folder))
        {
            volumes.insert(path, volume);
        }
    }
    Ok(volumes)
}

/// The PersistentVolumes that this node may read.
async fn fetch(config: &HostConfig, on_disk: &PurgedVolumes) -> Result<Vec<Value>> {
    if config.is_control_plane() {
        let admin = kubeconfig::admin_client(&config.layout).await?;
        return Ok(admin.list(COLLECTION).await?.items);
    }
    // A node may get only the volumes that its pods use, and only by name.
    let client = kubeconfig::client(&config.layout, "node").await?;
    let get = async |volume: &PurgedVolume| {
        client
            .get(&format!("{COLLECTION}/{}", escape(&volume.name)))
            .await
            .ok()
    };
    let answers: Vec<Option<Value>> = stream::iter(on_disk.values())
        .map(get)
        .buffer_unordered(16)
        .collect()
        .await;
    Ok(answers.into_iter().flatten().collect())
}

/// Returns a PersistentVolume with its path, if it is a folder on some node.
fn parse(volume: &Value) -> Option<(PathBuf, PurgedVolume)> {
    let spec = &volume["spec"];
    let path = spec["hostPath"]["path"]
        .as_str()
        .or(spec["local"]["path"].as_str())?;
    let claim = match spec["claimRef"]["name"].as_str() {
        Some(name) => format!("{}/{name}", text(&spec["claimRef"]["namespace"])),
        None => "(none)".into(),
    };
    Some((
        path.into(),
        PurgedVolume {
            name: text(&volume["metadata"]["name"]).into(),
            claim: Some(claim),
        },
    ))
}

/// Lists the volumes, and fails unless the user answers yes or has given `--force`.
pub fn confirm(volumes: &PurgedVolumes, force: bool) -> Result<()> {
    if volumes.is_empty() {
        return Ok(());
    }
    let rows = volumes.iter().map(|(path, volume)| {
        [
            volume.name.clone(),
            volume.claim.clone().unwrap_or("(unknown)".into()),
            path.display().to_string(),
        ]
    });
    let list = table(["VOLUME", "CLAIM", "FOLDER"], rows);
    print_message(format!(
        "A purge deletes these persistent volumes, and no snapshot holds their contents:\n\n{list}"
    ));
    if force {
        return Ok(());
    }
    write!(io::stderr(), "Delete them for good? [y/N] ")?;
    let mut answer = Vec::new();
    io::stdin()
        .lock()
        .take(1024)
        .read_until(b'\n', &mut answer)?;
    let answer = answer.trim_ascii().to_ascii_lowercase();
    ensure!(
        answer == b"y" || answer == b"yes",
        "answer yes, or give --force, to delete the volumes"
    );
    Ok(())
}
