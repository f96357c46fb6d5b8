//! Removing old entries from a member's write-ahead log (WAL), which neither compaction nor
//! defragmentation touches.
//!
//! etcd has no command for that. It starts a new WAL file when the last one reaches 64 MB. With
//! `--max-wals=1` it deletes the older files after its next snapshot, which it takes every 10,000
//! entries. So we fill the log with deletions of a key that doesn't exist. They reach every
//! member's log, and change nothing in the database.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::Etcd;
use crate::api::text;

const PADDING: &str = "/plimsoll/padding";
const LONG_ENTRY_BYTES: usize = 256 << 10;
/// Entries that arrive together share one sync of the disk.
const SHORT_ENTRIES_AT_ONCE: usize = 50;
/// etcd looks for files to delete every 30 seconds.
const DELETION_TIMEOUT: Duration = Duration::from_secs(90);

/// What has to happen next for the old entries to go.
#[derive(Debug, PartialEq)]
enum Need {
    NewFile,
    Snapshot,
    Deletion,
    Nothing,
}

impl Etcd {
    /// The Raft index of the latest entry in the log.
    pub async fn log_index(&self) -> Result<u64> {
        Ok(text(&self.status().await?["raftIndex"]).parse()?)
    }

    /// Returns when the member whose data folder is `data` no longer has any entry up to the index
    /// `last`.
    pub async fn purge_wal(&self, data: &str, last: u64) -> Result<()> {
        // A restore resets the indexes, so `last` may lie in the future.
        let last = last.min(self.log_index().await?);
        let long_key = format!("{PADDING}{}", "-".repeat(LONG_ENTRY_BYTES));
        let mut waiting_since = None;
        loop {
            match need(last, &indexes(data, "wal")?, &indexes(data, "snap")?) {
                Need::NewFile => self.delete(&long_key).await?,
                Need::Snapshot => {
                    let entries = (0..SHORT_ENTRIES_AT_ONCE).map(|_| self.delete(PADDING));
                    try_join_all(entries).await?;
                }
                Need::Deletion
                    if waiting_since.get_or_insert_with(Instant::now).elapsed()
                        < DELETION_TIMEOUT =>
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

/// `files` has the index of each WAL file's first entry, and `snapshots` has the index of each
/// snapshot's last entry.
fn need(last: u64, files: &[u64], snapshots: &[u64]) -> Need {
    match files.iter().filter(|&&first| first > last).min() {
        None => Need::NewFile,
        Some(_) if files.iter().all(|&first| first > last) => Need::Nothing,
        Some(first) if snapshots.iter().any(|snapshot| snapshot > first) => Need::Deletion,
        Some(_) => Need::Snapshot,
    }
}

/// The indexes in the names of the WAL files or the snapshots. Both are named
/// `NUMBER-INDEX.EXTENSION`, in hexadecimal.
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
