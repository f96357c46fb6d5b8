//! The persistent volumes that `down --purge` would delete, and asking before it does.

use std::collections::BTreeMap;
use std::io::{BufRead, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};
use plimsoll_api::escape;
use serde_json::Value;

use super::table::table;
use super::{say, traces};
use crate::cluster::Cluster;
use crate::objects::text;
use crate::{credentials, removal};

const COLLECTION: &str = "/api/v1/persistentvolumes";
/// For the API, which only adds to what the disk shows.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Volume {
    name: String,
    /// `NAMESPACE/NAME`, if the API tells.
    claim: Option<String>,
}

/// By their folders.
pub type Volumes = BTreeMap<PathBuf, Volume>;

/// The provisioned ones. All of them count, since only the API could tell that one is no longer
/// wanted.
pub fn on_disk() -> Result<Volumes> {
    let folder = match Path::new(traces::VOLUMES).canonicalize() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Volumes::new()),
        folder => folder?,
    };
    let (mounts, mut volumes) = (removal::mount_points()?, Volumes::new());
    for entry in
        fs::read_dir(&folder).with_context(|| format!("cannot list {}", folder.display()))?
    {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name != "lost+found" && !name.starts_with('.') && !mounts.contains(&entry.path()) {
            volumes.insert(entry.path(), Volume { name, claim: None });
        }
    }
    Ok(volumes)
}

/// Those on disk with their claims, and those made by hand whose path is in a folder that a purge
/// empties.
pub async fn at_stake(cluster: &Cluster) -> Result<Volumes> {
    let mut volumes = on_disk()?;
    let known = tokio::time::timeout(PATIENCE, ask_api(cluster, &volumes)).await;
    let purged = traces::PODS_DATA
        .iter()
        .map(Path::new)
        .chain([cluster.layout.root()]);
    let purged: Vec<_> = purged
        .filter_map(|folder| folder.canonicalize().ok())
        .collect();
    for (path, volume) in known
        .ok()
        .and_then(Result::ok)
        .iter()
        .flatten()
        .filter_map(describe)
    {
        let is_purged = |path: &PathBuf| purged.iter().any(|folder| path.starts_with(folder));
        if let Some(path) = path.canonicalize().ok().filter(is_purged) {
            volumes.insert(path, volume);
        }
    }
    Ok(volumes)
}

async fn ask_api(cluster: &Cluster, on_disk: &Volumes) -> Result<Vec<Value>> {
    if cluster.is_control_plane() {
        return Ok(credentials::client(&cluster.layout, "admin")
            .await?
            .list(COLLECTION)
            .await?
            .items);
    }
    // A node may get only the volumes that its pods use, and only by name.
    let client = credentials::client(&cluster.layout, "node").await?;
    let get = async |volume: &Volume| {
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

/// A PersistentVolume that is a folder on some node, with its path there.
fn describe(volume: &Value) -> Option<(PathBuf, Volume)> {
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
        Volume {
            name: text(&volume["metadata"]["name"]).into(),
            claim: Some(claim),
        },
    ))
}

/// Lists the volumes, and fails unless the answer is yes or `force` stands for one.
pub fn confirm(volumes: &Volumes, force: bool) -> Result<()> {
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
    say(format!(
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
