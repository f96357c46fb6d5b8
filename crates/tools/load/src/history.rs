//! The history file: one JSON record a line, one line a run. Its format is public, and described in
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

/// Rises only when a field changes its meaning. New fields and metrics don't raise it.
pub const VERSION: u32 = 1;

#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub struct Record {
    pub version: u32,
    pub uuid: String,
    /// When the run began.
    pub timestamp: jiff::Timestamp,
    pub workload: String,
    /// Runs are comparable if their workload and parameters are equal.
    pub parameters: serde_json::Value,
    pub cluster: Cluster,
    pub labels: BTreeMap<String, String>,
    pub passed: bool,
    /// Flat, so that each name is a series over runs. A metric that wasn't measured is absent.
    pub metrics: BTreeMap<String, f64>,
    /// The parts whose CPU and memory couldn't be read, and why.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unmeasured: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub server: String,
    pub version: String,
    pub nodes: usize,
    pub node_versions: Vec<String>,
    pub runtime_versions: Vec<String>,
}

pub struct History {
    file: File,
    path: PathBuf,
}

impl History {
    /// Open it before the run, so that a bad path doesn't cost a measurement.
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
        // An unfinished last line mustn't swallow this record. One write, so that concurrent runs
        // don't interleave.
        let separator = if last == [b'\n'] { "" } else { "\n" };
        self.file
            .write_all(format!("{separator}{line}\n").as_bytes())
    }
}

/// A random UUID, which names a run.
pub fn new_uuid() -> Result<String> {
    let random = ring::rand::generate::<[u8; 16]>(&ring::rand::SystemRandom::new());
    let mut bytes = random
        .ok()
        .context("the kernel gave no random numbers")?
        .expose();
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    Ok([
        &hex[..8],
        &hex[8..12],
        &hex[12..16],
        &hex[16..20],
        &hex[20..],
    ]
    .join("-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Files like this one exist on users' disks.
    const VERSION_1: &str = concat!(
        r#"{"version":1,"uuid":"u","timestamp":"2026-01-02T03:04:05Z","workload":"node-density","#,
        r#""parameters":{"pods":2},"cluster":{"server":"https://s","version":"v1.34.3","nodes":1,"#,
        r#""nodeVersions":["a"],"runtimeVersions":["b"]},"labels":{"commit":"x\ny"},"passed":true,"#,
        r#""metrics":{"ready_p50_ms":1.5}}"#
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

    #[test]
    fn uuids_are_random_and_of_version_4() {
        let uuid = new_uuid().unwrap();
        assert_eq!(
            uuid.split('-').map(str::len).collect::<Vec<_>>(),
            [8, 4, 4, 4, 12]
        );
        assert_eq!(&uuid[14..15], "4");
        assert_ne!(uuid, new_uuid().unwrap());
    }
}
