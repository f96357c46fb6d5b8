//! Counts the pods on each node by their labels and requirements, so that a selector is matched
//! once for all replicas. It also keeps a journal of recent changes, from which rankings catch up.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::Hash;
use std::rc::Rc;

use plimsoll_model::Interned;

use super::NodeIndex;
use crate::objects::{PodInfo, PodMeta, PodRequirements};

/// A ranking that has missed more changes than this is built again.
const JOURNAL_LENGTH: usize = 4096;

/// In which way a pod is on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Presence {
    /// The pod is bound to the node, or assumed to be.
    Assigned,
    /// The pod is bound to the node, and is being deleted.
    Terminating,
    Nominated,
}

/// A pod's addition to a node, or its removal.
pub(crate) struct PodChange {
    pub pod: Rc<PodInfo>,
    pub node: NodeIndex,
    pub presence: Presence,
    /// It is 1 for an addition, and -1 for a removal.
    pub delta: i64,
}

impl PodChange {
    pub fn assigned(pod: &Rc<PodInfo>, node: NodeIndex, delta: i64) -> Self {
        let presence = if pod.is_terminating() {
            Presence::Terminating
        } else {
            Presence::Assigned
        };
        Self {
            pod: pod.clone(),
            node,
            presence,
            delta,
        }
    }

    pub fn nominated(pod: &Rc<PodInfo>, node: NodeIndex, delta: i64) -> Self {
        Self {
            pod: pod.clone(),
            node,
            presence: Presence::Nominated,
            delta,
        }
    }
}

/// For each value that pods share, how many of those pods are on each node.
pub(crate) type PodCounts<K> = HashMap<Interned<K>, HashMap<(NodeIndex, Presence), i64>>;

/// Nominated pods are in the journal and in `selected_label_keys`, but in no other count.
#[derive(Default)]
pub(crate) struct PodIndex {
    /// All pods, by namespace and then by labels.
    pub by_namespace: HashMap<String, PodCounts<PodMeta>>,
    /// The pods that have inter-pod affinity or anti-affinity.
    pub with_terms: PodCounts<PodRequirements>,
    pub with_claims: PodCounts<PodRequirements>,
    /// How many pods have each priority.
    priorities: BTreeMap<i32, usize>,
    /// The label keys that some pod's affinity terms read, each with its number of uses.
    pub selected_label_keys: HashMap<String, i64>,
    journal: VecDeque<PodChange>,
    /// How many changes there have ever been.
    pub journal_position: u64,
}

impl PodIndex {
    pub fn record(&mut self, change: PodChange) {
        for key in change.pod.requirements.label_keys() {
            add_count(&mut self.selected_label_keys, key.to_owned(), change.delta);
        }
        if change.presence != Presence::Nominated {
            self.count_assigned(&change);
        }
        if self.journal.len() == JOURNAL_LENGTH {
            self.journal.pop_front();
        }
        self.journal.push_back(change);
        self.journal_position += 1;
    }

    fn count_assigned(&mut self, change: &PodChange) {
        let meta = &change.pod.meta;
        // The lookup comes first, so that the usual case doesn't copy the namespace's name.
        if let Some(counts) = self.by_namespace.get_mut(&meta.namespace) {
            count_pod(counts, meta, change);
            if counts.is_empty() {
                self.by_namespace.remove(&meta.namespace);
            }
        } else {
            let counts = self.by_namespace.entry(meta.namespace.clone());
            count_pod(counts.or_default(), meta, change);
        }

        let requirements = &change.pod.requirements;
        if requirements.has_terms() {
            count_pod(&mut self.with_terms, requirements, change);
        }
        if !requirements.claims.is_empty() {
            count_pod(&mut self.with_claims, requirements, change);
        }
        let count = self.priorities.entry(requirements.priority).or_default();
        *count = count.saturating_add_signed(change.delta as isize);
        if *count == 0 {
            self.priorities.remove(&requirements.priority);
        }
    }

    /// Whether any node has a pod whose priority is below this one.
    pub fn has_priority_below(&self, priority: i32) -> bool {
        let lowest = self.priorities.keys().next();
        lowest.is_some_and(|lowest| *lowest < priority)
    }

    /// The changes after an earlier `journal_position`, if the journal reaches back that far.
    pub fn changes_since(&self, position: u64) -> Option<impl Iterator<Item = &PodChange>> {
        let missed = (self.journal_position - position) as usize;
        let start = self.journal.len().checked_sub(missed)?;
        Some(self.journal.range(start..))
    }
}

fn count_pod<K>(counts: &mut PodCounts<K>, key: &Interned<K>, change: &PodChange) {
    let by_node = counts.entry(key.clone()).or_default();
    add_count(by_node, (change.node, change.presence), change.delta);
    if by_node.is_empty() {
        counts.remove(key);
    }
}

/// Adds `delta` to a count, and removes the count if it becomes zero.
pub(crate) fn add_count<K: Eq + Hash>(counts: &mut HashMap<K, i64>, key: K, delta: i64) {
    let mut entry = match counts.entry(key) {
        Entry::Occupied(entry) => entry,
        vacant => vacant.insert_entry(0),
    };
    *entry.get_mut() += delta;
    if *entry.get() == 0 {
        entry.remove();
    }
}
