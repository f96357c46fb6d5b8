//! The history file: one line of JSON for each run. Its format is public, and described in
//! `docs/load.md`.

use std::{
    collections::BTreeMap,
    fs::{File, OpenOptions},
    io::{self, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::cluster::ClusterInfo;

/// The format's version. It rises only when a field changes its meaning. New fields and metrics
/// don't raise it.
pub const VERSION: u32 = 1;

/// The result of one run.
#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub struct Record {
    pub version: u32,
    pub uuid: String,
    /// When the run began.
    pub timestamp: jiff::Timestamp,
    pub workload: String,
    /// Runs are comparable if their workload and parameters are equal.
    pub parameters: serde_json::Value,
    pub cluster: ClusterInfo,
    pub labels: BTreeMap<String, String>,
    pub passed: bool,
    /// The map is flat, so that each name makes a series over the runs. A metric that wasn't
    /// measured is absent.
    pub metrics: BTreeMap<String, f64>,
    /// The parts whose CPU and memory couldn't be read, and why.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unmeasured: BTreeMap<String, String>,
}

/// The history file, open for appending.
pub struct History {
    file: File,
    path: PathBuf,
}

impl History {
    /// Creates the file if it doesn't exist.
    pub fn open(path: &Path) -> Result<Self> {
        let file = OpenOptions::new()
            .read(true)
            .append(true)
            .create(true)
            .open(path);
        let file =
            file.with_context(|| format!("can't open the history file {}", path.display()))?;
        Ok(Self {
            file,
            path: path.into(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// On a failure, the error holds the record, so that the measurement isn't lost.
    pub fn append(&mut self, record: &Record) -> Result<()> {
        let line = serde_json::to_string(record)?;
        self.write(&line).with_context(|| {
            format!(
                "can't append to {} this record: {line}",
                self.path.display()
            )
        })
    }

    fn write(&mut self, line: &str) -> io::Result<()> {
        let mut last = [b'\n'];
        if let Some(offset) = self.file.metadata()?.len().checked_sub(1) {
            self.file.read_exact_at(&mut last, offset)?;
        }
        // If the last line is unfinished, this record must not become part of it. The record is
        // written in one call, so that concurrent runs don't interleave.
        let separator = if last == [b'\n'] { "" } else { "\n" };
        self.file
            .write_all(format!("{separator}{line}\n").as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Files like this one exist on users' disks.
    const VERSION_1: &str = concat!(
        r#"{"version":1,"uuid":"u","timestamp":"2026-01-02T03:04:05Z","#,
        r#""workload":"node-density","#,
        r#""parameters":{"pods":2},"cluster":{"server":"https://s","#,
        r#""version":"v1.34.3","nodes":1,"#,
        r#""nodeVersions":["a"],"runtimeVersions":["b"]},"labels":{"commit":"x\ny"},"#,
        r#""passed":true,"metrics":{"ready_p50_ms":1.5}}"#
    );

    #[test]
    fn a_record_is_one_line_in_the_first_format_even_after_a_torn_one() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "{\"torn").unwrap();
        let record: Record = serde_json::from_str(VERSION_1).unwrap();
        let mut history = History::open(file.path()).unwrap();
        history.append(&record).unwrap();
        history.append(&record).unwrap();
        assert_eq!(
            std::fs::read_to_string(&file).unwrap(),
            format!("{{\"torn\n{VERSION_1}\n{VERSION_1}\n")
        );
    }
}
