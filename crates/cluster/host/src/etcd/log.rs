//! Making a member forget the old part of its write-ahead log, which neither compaction nor
//! defragmentation touches.
//!
//! etcd has no command for that. It starts a new file of the log when the last has 64 MB, and with
//! `--max-wals=1` it deletes the older files after its next snapshot, which it takes every 10,000
//! entries. So we fill the log with deletions of a key that doesn't exist. They reach every
//! member's log, and change nothing in the database.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::Etcd;
use crate::objects::text;

const PADDING: &str = "/plimsoll/padding";
const LONG_ENTRY_BYTES: usize = 256 << 10;
/// Entries that come together share one sync of the disk.
const SHORT_ENTRIES_AT_ONCE: usize = 50;
/// etcd looks for files to delete every 30 seconds.
const DELETION_PATIENCE: Duration = Duration::from_secs(90);

#[derive(Debug, PartialEq)]
enum Need {
    NewFile,
    Snapshot,
    Deletion,
    Nothing,
}

/// What is missing before no file holds an entry up to `last`. `files` has the index of each file's
/// first entry, and `snapshots` that of each snapshot's last.
fn need(last: u64, files: &[u64], snapshots: &[u64]) -> Need {
    match files.iter().filter(|&&first| first > last).min() {
        None => Need::NewFile,
        Some(_) if files.iter().all(|&first| first > last) => Need::Nothing,
        Some(first) if snapshots.iter().any(|snapshot| snapshot > first) => Need::Deletion,
        Some(_) => Need::Snapshot,
    }
}

/// Both kinds of file are named `NUMBER-INDEX.EXTENSION`, in hexadecimal.
fn indexes(data: &str, extension: &str) -> Result<Vec<u64>> {
    let folder = format!("{data}/member/{extension}");
    let index = |name: &str| {
        let (_, index) = name
            .strip_suffix(extension)?
            .strip_suffix('.')?
            .split_once('-')?;
        u64::from_str_radix(index, 16).ok()
    };
    let files = std::fs::read_dir(&folder).with_context(|| format!("cannot read {folder}"))?;
    Ok(files
        .flatten()
        .filter_map(|file| index(file.file_name().to_str()?))
        .collect())
}

impl Etcd {
    /// That of the latest entry in the log.
    pub async fn log_index(&self) -> Result<u64> {
        Ok(text(&self.call("maintenance/status", json!({})).await?["raftIndex"]).parse()?)
    }

    /// Returns when the member whose files are in `data` has no entry up to `last` any more.
    pub async fn forget_log(&self, data: &str, last: u64) -> Result<()> {
        // After a restore the indexes start anew.
        let last = last.min(self.log_index().await?);
        let long_key = format!("{PADDING}{}", "-".repeat(LONG_ENTRY_BYTES));
        let mut released = None;
        loop {
            match need(last, &indexes(data, "wal")?, &indexes(data, "snap")?) {
                Need::NewFile => self.delete(&long_key).await?,
                Need::Snapshot => drop(
                    try_join_all((0..SHORT_ENTRIES_AT_ONCE).map(|_| self.delete(PADDING))).await?,
                ),
                Need::Deletion
                    if released.get_or_insert_with(Instant::now).elapsed() < DELETION_PATIENCE =>
                {
                    sleep(Duration::from_millis(500)).await;
                }
                Need::Deletion => {
                    tracing::warn!(
                        "etcd keeps old Secrets in {data}/member/wal, which takes --max-wals \
                         above 1"
                    );
                    return Ok(());
                }
                Need::Nothing => return Ok(()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_entries_go_with_a_new_file_and_then_a_snapshot_in_that() {
        assert_eq!(need(100, &[0], &[]), Need::NewFile);
        assert_eq!(need(100, &[0, 100], &[500]), Need::NewFile);
        assert_eq!(need(100, &[0, 200], &[150]), Need::Snapshot);
        assert_eq!(need(100, &[300, 0, 200], &[150, 250]), Need::Deletion);
        assert_eq!(need(100, &[200], &[250]), Need::Nothing);
    }
}
