//! Strict field validation: a test fails if one of our parts writes a misspelt or duplicate field.
//!
//! [`super::plimsoll`] sets [`STRICT`], which a sandbox passes on to its parts. The API server then
//! refuses such a write, and the part logs the refusal. Since a lost event or status could go
//! unnoticed, the logs are searched whenever a namespace, a scenario or a sandbox ends.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

/// The environment variable that turns strict validation on, and its value.
pub const STRICT: [&str; 2] = ["PLIMSOLL_FIELD_VALIDATION", "Strict"];

/// A field that a test may misspell to provoke a refusal. Such a refusal fails no test.
pub const MISSPELT_ON_PURPOSE: &str = "misspeltOnPurpose";

/// The logs of the parts that are ours. `other` is a second scheduler that a test has started.
const OUR_LOGS: [&str; 6] = [
    "host.log",
    "node.log",
    "scheduler.log",
    "controllers.log",
    "metrics.log",
    "other.log",
];

/// Whether a log line holds the API server's refusal of a field.
pub fn is_refused_write(line: &str) -> bool {
    // The refusal of a patch first quotes the whole object, so the line may be cut before the
    // cause.
    line.contains("strict decoding error") || line.contains("patch: Invalid value")
}

/// Searches a sandbox's logs for refused writes, and reports each only once.
pub struct WriteChecker {
    logs: PathBuf,
    /// How many bytes of each log have been searched.
    searched: Mutex<HashMap<PathBuf, u64>>,
}

impl WriteChecker {
    /// `logs` is the sandbox's folder of logs. In a cluster, it has a folder for each node.
    pub fn new(logs: PathBuf) -> Self {
        Self {
            logs,
            searched: Mutex::default(),
        }
    }

    /// Fails if a write has been refused since the last call.
    #[track_caller]
    pub fn assert_none_refused(&self) {
        let mut refusals = Vec::new();
        for log in our_logs(&self.logs) {
            for line in self.new_lines(&log).lines() {
                if is_refused_write(line) && !line.contains(MISSPELT_ON_PURPOSE) {
                    refusals.push(format!("{}: {line}", log.display()));
                }
            }
        }
        assert!(
            refusals.is_empty(),
            "the API server refused writes during this test, or one that shares its sandbox:\n{}",
            refusals.join("\n")
        );
    }

    /// The whole lines that have been added to a log since the last call.
    fn new_lines(&self, log: &Path) -> String {
        let mut file = File::open(log).unwrap();
        let mut searched = self.searched.lock().unwrap();
        let offset = searched.entry(log.to_owned()).or_default();
        // The host empties a log that has grown too long.
        if file.metadata().unwrap().len() < *offset {
            *offset = 0;
        }
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(*offset)).unwrap();
        file.read_to_end(&mut bytes).unwrap();
        let last_newline = bytes.iter().rposition(|byte| *byte == b'\n');
        bytes.truncate(last_newline.map_or(0, |index| index + 1));
        *offset += bytes.len() as u64;
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

#[track_caller]
fn our_logs(folder: &Path) -> Vec<PathBuf> {
    let entries =
        std::fs::read_dir(folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut logs = Vec::new();
    for entry in entries.map(Result::unwrap) {
        if entry.file_type().unwrap().is_dir() {
            logs.extend(our_logs(&entry.path()));
        } else if OUR_LOGS.iter().any(|name| entry.file_name() == *name) {
            logs.push(entry.path());
        }
    }
    logs
}
