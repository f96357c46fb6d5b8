//! Where a node's files are, and how they are written.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::parts::Part;

/// Apart from the data, so that no log can fill its disk.
pub const LASTING_LOGS: &str = "/var/log/plimsoll";

/// Paths are given as text because they go into flags and JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    root: String,
    lasting: bool,
}

impl Layout {
    pub fn throwaway(root: String) -> Self {
        Self {
            root,
            lasting: false,
        }
    }

    pub fn lasting(root: String) -> Self {
        Self {
            root,
            lasting: true,
        }
    }

    pub fn is_lasting(&self) -> bool {
        self.lasting
    }

    pub fn root(&self) -> &Path {
        Path::new(&self.root)
    }

    pub fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.root)
    }

    pub fn pki(&self, name: &str) -> String {
        format!("{}/pki/{name}", self.root)
    }

    pub fn config(&self, name: &str) -> String {
        format!("{}/config/{name}", self.root)
    }

    pub fn kubeconfig(&self, identity: &str) -> String {
        self.config(&format!("{identity}.kubeconfig"))
    }

    pub fn log(&self, part: Part) -> PathBuf {
        let folder = if self.lasting {
            LASTING_LOGS.into()
        } else {
            self.file("logs")
        };
        format!("{folder}/{part}.log").into()
    }

    /// Whole or not at all, and for root alone. A file that has this text already is left as it is,
    /// so a start needs no room on the disk, and no reader reloads for nothing.
    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        if fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
            return Ok(());
        }
        use plimsoll_base::atomic_file::{self, Durability};
        let durability = if self.lasting {
            Durability::PowerCut
        } else {
            Durability::Crash
        };
        atomic_file::write(path.as_ref(), text, atomic_file::PRIVATE, durability)
            .map_err(|error| anyhow::anyhow!("cannot write {path}: {error}"))
    }

    pub fn write_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.write(
            &self.file(name),
            &(serde_json::to_string_pretty(value)? + "\n"),
        )
    }

    pub fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let path = self.file(name);
        serde_json::from_str(&read(&path)?).with_context(|| format!("{path} is damaged"))
    }
}

pub fn read(path: &str) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {path}"))
}

pub fn exists(path: &str) -> bool {
    Path::new(path).exists()
}
