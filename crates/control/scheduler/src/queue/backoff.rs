//! The pods that wait for a delay to pass.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::QueueKey;

#[derive(Default)]
pub(super) struct BackoffQueue {
    deadlines: BTreeMap<QueueKey, Instant>,
    /// The same entries, with the earliest first.
    by_deadline: BTreeSet<(Instant, QueueKey)>,
}

impl BackoffQueue {
    pub fn insert(&mut self, key: QueueKey, deadline: Instant) {
        self.remove(key);
        self.deadlines.insert(key, deadline);
        self.by_deadline.insert((deadline, key));
    }

    pub fn remove(&mut self, key: QueueKey) {
        if let Some(deadline) = self.deadlines.remove(&key) {
            self.by_deadline.remove(&(deadline, key));
        }
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<QueueKey> {
        let &(_, key) = self.by_deadline.first().filter(|(at, _)| *at <= now)?;
        self.remove(key);
        Some(key)
    }

    pub fn contains(&self, key: QueueKey) -> bool {
        self.deadlines.contains_key(&key)
    }

    pub fn len(&self) -> usize {
        self.deadlines.len()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.by_deadline.first().map(|(at, _)| *at)
    }
}
