//! Where a cluster's files are, below its folder.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::parts::Part;

/// Paths are given as text because they go into flags and JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout(String);

impl Layout {
    pub fn new(folder: String) -> Self {
        Self(folder)
    }

    pub fn root(&self) -> &Path {
        Path::new(&self.0)
    }

    pub fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.0)
    }

    pub fn pki(&self, name: &str) -> String {
        format!("{}/pki/{name}", self.0)
    }

    pub fn config(&self, name: &str) -> String {
        format!("{}/config/{name}", self.0)
    }

    pub fn kubeconfig(&self, identity: &str) -> String {
        self.config(&format!("{identity}.kubeconfig"))
    }

    pub fn log(&self, part: Part) -> PathBuf {
        self.file(&format!("logs/{part}.log")).into()
    }
}
