//! Where a node's files are, and how they are written.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use plimsoll_base::atomic_file::{self, Durability};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Part;
use crate::util::read_text;

/// A lasting node's data folder, unless `--data-dir` names another.
pub const DEFAULT_DATA_DIR: &str = "/var/lib/plimsoll-node";
/// A lasting node's logs. They are kept outside the data folder, so that they can't fill its disk.
pub const LASTING_LOGS: &str = "/var/log/plimsoll";

/// The paths in a node's folder. They are strings, because they go into flags and JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FolderLayout {
    root: String,
    lasting: bool,
}

impl FolderLayout {
    /// A sandbox's folder. Its logs are inside it, and writes to it aren't synced to disk.
    pub fn throwaway(root: String) -> Self {
        Self {
            root,
            lasting: false,
        }
    }

    /// The data folder of a lasting node. Writes to it survive a power cut.
    pub(crate) fn lasting(data_dir: &Path) -> Result<Self> {
        let path = std::path::absolute(data_dir)?;
        let root = path.to_str().context("--data-dir isn't UTF-8")?;
        Ok(Self {
            root: root.trim_end_matches('/').into(),
            lasting: true,
        })
    }

    pub(crate) fn is_lasting(&self) -> bool {
        self.lasting
    }

    /// The folder itself.
    pub fn root(&self) -> &Path {
        Path::new(&self.root)
    }

    /// A path in the folder.
    pub fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.root)
    }

    /// A path in `pki/`, which holds keys, certificates and tokens.
    pub fn pki(&self, name: &str) -> String {
        format!("{}/pki/{name}", self.root)
    }

    /// A path in `config/`, which holds the parts' configuration.
    pub fn config_file(&self, name: &str) -> String {
        format!("{}/config/{name}", self.root)
    }

    /// A path in `bin/`, which has links to the node's programs.
    pub fn program(&self, name: &str) -> String {
        format!("{}/bin/{name}", self.root)
    }

    /// The kubeconfig of an identity, such as `admin` or `node`.
    pub fn kubeconfig(&self, identity: &str) -> String {
        self.config_file(&format!("{identity}.kubeconfig"))
    }

    pub(crate) fn log(&self, part: Part) -> PathBuf {
        let folder = if self.lasting {
            LASTING_LOGS.into()
        } else {
            self.file("logs")
        };
        format!("{folder}/{part}.log").into()
    }

    /// Replaces a file atomically, and lets only root read it.
    ///
    /// A file that already has this text is left alone. So a start needs no free disk space, and no
    /// part reloads a file for nothing.
    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        if fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
            return Ok(());
        }
        let durability = if self.lasting {
            Durability::PowerCut
        } else {
            Durability::Crash
        };
        atomic_file::write(path.as_ref(), text, atomic_file::PRIVATE, durability)
            .with_context(|| format!("cannot write {path}"))
    }

    /// Writes a file of the folder, by its name there.
    pub(crate) fn write_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.write(
            &self.file(name),
            &(serde_json::to_string_pretty(value)? + "\n"),
        )
    }

    pub(crate) fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let path = self.file(name);
        serde_json::from_str(&read_text(&path)?).with_context(|| format!("{path} is damaged"))
    }
}
