//! The time and reason of every restart on a node.

use std::sync::Mutex;

use jiff::Timestamp;
use plimsoll_base::lock;
use serde::{Deserialize, Serialize};

use crate::layout::Layout;

const FILE: &str = "restarts.json";
/// For each part, so that one that keeps crashing doesn't push the others out.
const KEPT: usize = 50;

/// This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restart {
    pub time: Timestamp,
    pub part: String,
    pub reason: String,
}

pub struct Journal {
    layout: Layout,
    entries: Mutex<Vec<Restart>>,
}

impl Journal {
    /// A damaged file stops nothing: it starts again empty.
    pub fn open(layout: &Layout) -> Self {
        Self {
            layout: layout.clone(),
            entries: Mutex::new(layout.read_json(FILE).unwrap_or_default()),
        }
    }

    pub fn entries(&self) -> Vec<Restart> {
        lock(&self.entries).clone()
    }

    pub fn record(&self, part: impl ToString, reason: &str) {
        let (part, mut entries) = (part.to_string(), lock(&self.entries));
        tracing::warn!("starting {part} again: {reason}");
        let own: Vec<_> = (0..entries.len())
            .filter(|&index| entries[index].part == part)
            .collect();
        if own.len() >= KEPT {
            entries.remove(own[0]);
        }
        let time = Timestamp::from_second(crate::util::now()).unwrap_or_default();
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
        let layout = Layout::throwaway(folder.path().to_str().unwrap().into());
        let journal = Journal::open(&layout);
        journal.record("etcd", "once");
        (0..KEPT * 2).for_each(|count| journal.record("dns", &count.to_string()));
        let kept = Journal::open(&layout).entries();
        assert_eq!(
            (kept.len(), &*kept[0].reason, &*kept[1].reason),
            (KEPT + 1, "once", "50")
        );
    }
}
