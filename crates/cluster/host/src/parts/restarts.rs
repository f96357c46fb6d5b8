//! `restarts.json`: the time and reason of each restart on a node.

use std::sync::Mutex;

use jiff::Timestamp;
use plimsoll_base::lock;
use serde::{Deserialize, Serialize};

use crate::config::FolderLayout;
use crate::util::now;

const FILE: &str = "restarts.json";
/// How many entries are kept for each part, so that one that keeps crashing doesn't push out the
/// others.
const KEPT: usize = 50;

/// One restart of a part, or of the whole host. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restart {
    pub time: Timestamp,
    pub part: String,
    pub reason: String,
}

/// The restarts that `plimsoll status` shows, oldest first.
pub struct RestartLog {
    layout: FolderLayout,
    entries: Mutex<Vec<Restart>>,
}

impl RestartLog {
    /// A damaged file is treated as empty, so that it can't stop a node from starting.
    pub fn open(layout: &FolderLayout) -> Self {
        Self {
            layout: layout.clone(),
            entries: Mutex::new(layout.read_json(FILE).unwrap_or_default()),
        }
    }

    pub fn entries(&self) -> Vec<Restart> {
        lock(&self.entries).clone()
    }

    /// Logs a restart, and saves it.
    pub fn record(&self, part: impl ToString, reason: &str) {
        let part = part.to_string();
        let mut entries = lock(&self.entries);
        tracing::warn!("starting {part} again: {reason}");
        let own: Vec<_> = (0..entries.len())
            .filter(|&index| entries[index].part == part)
            .collect();
        if own.len() >= KEPT {
            entries.remove(own[0]);
        }
        let time = Timestamp::from_second(now()).unwrap_or_default();
        entries.push(Restart {
            time,
            part,
            reason: reason.into(),
        });
        if let Err(error) = self.layout.write_json(FILE, &*entries) {
            tracing::warn!("{error:#}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crashing_part_pushes_out_only_its_own_entries() {
        let folder = tempfile::tempdir().unwrap();
        let layout = FolderLayout::throwaway(folder.path().to_str().unwrap().into());
        let restart_log = RestartLog::open(&layout);
        restart_log.record("etcd", "once");
        for count in 0..KEPT * 2 {
            restart_log.record("dns", &count.to_string());
        }
        let kept = RestartLog::open(&layout).entries();
        assert_eq!(
            (kept.len(), &*kept[0].reason, &*kept[1].reason),
            (KEPT + 1, "once", "50")
        );
    }
}
