//! A snapshot's file: a tar archive of a manifest, `cluster.json`, and etcd's own snapshot,
//! `etcd.db`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use plimsoll_base::atomic_file::{self, Durability};
use plimsoll_model::Version;
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempDir};

use super::host_state::HostState;
use crate::config::node_file::Versioned;
use crate::config::{FolderLayout, HostConfig, HostSettings};
use crate::pki::PkiFiles;
use crate::util::{create_folder, exists};

pub const MANIFEST: &str = "cluster.json";
pub const DATABASE: &str = "etcd.db";
/// The folder, in the data folder, for the snapshots that upgrades save.
const BEFORE_UPGRADES: &str = "snapshots";
const SCRATCH_PREFIX: &str = ".plimsoll-";

/// What a restore needs beside etcd's data. This is a stored format.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub node: HostSettings,
    pub pki: PkiFiles,
    /// See [`HostState::step`].
    pub step: u64,
    /// See [`HostState::kubernetes`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<Version>,
}

impl Manifest {
    pub fn read(config: &HostConfig) -> Result<Self> {
        let state = HostState::load(&config.layout)?;
        Ok(Self {
            node: config.node.clone(),
            pki: PkiFiles::read(&config.layout)?,
            step: state.step,
            kubernetes: state.kubernetes,
        })
    }
}

/// Where to save a snapshot before `program` moves to `version`. It creates the folder, and removes
/// what an interrupted save has left there.
pub fn path_before(layout: &FolderLayout, program: &str, version: Version) -> Result<PathBuf> {
    let folder = layout.file(BEFORE_UPGRADES);
    create_folder(&folder, 0o700)?;
    for entry in fs::read_dir(&folder)?.flatten() {
        if entry
            .file_name()
            .as_encoded_bytes()
            .starts_with(SCRATCH_PREFIX.as_bytes())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    // The first one stays, since a failed attempt may have touched the data that a later one holds.
    let stem = format!("{folder}/before-{program}-{version}");
    let suffix = if exists(&format!("{stem}.tar")) {
        "-again"
    } else {
        ""
    };
    Ok(format!("{stem}{suffix}.tar").into())
}

/// The snapshots that upgrades have saved.
pub fn from_upgrades(layout: &FolderLayout) -> Vec<PathBuf> {
    let entries = fs::read_dir(layout.file(BEFORE_UPGRADES))
        .into_iter()
        .flatten();
    let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    files.retain(|path| path.is_file());
    files.sort();
    files
}

/// A private folder on the same disk as `file`, whose path must be absolute.
pub fn scratch_beside(file: &Path) -> Result<TempDir> {
    Ok(tempfile::Builder::new()
        .prefix(SCRATCH_PREFIX)
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(file.parent().context("it has no folder")?)?)
}

/// Replaces `file` once the new archive is complete. `database` is in a [`scratch_beside`] it.
pub fn write(file: &Path, manifest: Manifest, database: &Path) -> Result<()> {
    let draft = NamedTempFile::new_in(database.parent().context("it has no folder")?)?;
    let has_ring = manifest.pki.has_ring();
    let json = serde_json::to_vec_pretty(&Versioned::new(manifest, has_ring))?;
    let mut header = tar::Header::new_gnu();
    header.set_mode(0o600);
    header.set_size(json.len() as u64);
    let mut archive = tar::Builder::new(draft.as_file());
    archive.append_data(&mut header, MANIFEST, &*json)?;
    archive.sparse(false);
    archive.append_path_with_name(database, DATABASE)?;
    archive.finish()?;
    Ok(atomic_file::commit(
        draft.as_file(),
        draft.path(),
        file,
        Durability::PowerCut,
    )?)
}

#[test]
fn a_later_attempt_spares_the_first_snapshot() {
    let folder = tempfile::tempdir().unwrap();
    let layout = FolderLayout::lasting(folder.path()).unwrap();
    for attempt in ["first", "second", "third"] {
        fs::write(
            path_before(&layout, "etcd", "3.5".parse().unwrap()).unwrap(),
            attempt,
        )
        .unwrap();
    }
    let kept = from_upgrades(&layout)
        .into_iter()
        .flat_map(fs::read_to_string);
    assert_eq!(Vec::from_iter(kept), ["third", "first"]);
}
