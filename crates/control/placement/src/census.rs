//! Where the pods of each kind are, and a journal of how that changes.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::Hash;
use std::rc::Rc;

use crate::Pod;
use crate::host::Slot;
use crate::pod::{Footprint, Kin};
use plimsoll_model::Interned;

/// A ranking that is further behind than this is built again.
const JOURNAL: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Resident,
    /// Deleted, but still there.
    Leaving,
    Nominee,
}

/// A pod's arrival on a host (`count` is 1), or its departure (-1).
pub(crate) struct Move {
    pub pod: Rc<Pod>,
    pub slot: Slot,
    pub role: Role,
    pub count: i64,
}

impl Move {
    pub fn of_resident(pod: &Rc<Pod>, slot: Slot, count: i64) -> Self {
        Self {
            pod: pod.clone(),
            slot,
            role: if pod.grace.is_some() {
                Role::Leaving
            } else {
                Role::Resident
            },
            count,
        }
    }
}

/// How many pods of each kind are where. It leaves nominees out.
pub(crate) type Whereabouts<K> = HashMap<Interned<K>, HashMap<(Slot, Role), i64>>;

#[derive(Default)]
pub(crate) struct Census {
    /// By namespace.
    pub kins: HashMap<String, Whereabouts<Kin>>,
    pub with_terms: Whereabouts<Footprint>,
    pub with_claims: Whereabouts<Footprint>,
    pub priorities: BTreeMap<i32, usize>,
    /// The label keys that any pod's affinity looks at.
    pub mentioned: HashMap<String, i64>,
    journal: VecDeque<Move>,
    /// How many moves there have been.
    pub moves: u64,
}

impl Census {
    pub fn record(&mut self, step: Move) {
        let Pod { kin, footprint, .. } = &*step.pod;
        for key in footprint.keys() {
            add(&mut self.mentioned, key.to_owned(), step.count);
        }
        if step.role != Role::Nominee {
            match self.kins.get_mut(&kin.namespace) {
                Some(kins) => {
                    count(kins, kin, &step);
                    if kins.is_empty() {
                        self.kins.remove(&kin.namespace);
                    }
                }
                None => count(
                    self.kins.entry(kin.namespace.clone()).or_default(),
                    kin,
                    &step,
                ),
            }
            if footprint.terms().next().is_some() {
                count(&mut self.with_terms, footprint, &step);
            }
            if !footprint.claims.is_empty() {
                count(&mut self.with_claims, footprint, &step);
            }
            let peers = self.priorities.entry(footprint.priority).or_default();
            *peers = peers.saturating_add_signed(step.count as isize);
            if *peers == 0 {
                self.priorities.remove(&footprint.priority);
            }
        }
        if self.journal.len() == JOURNAL {
            self.journal.pop_front();
        }
        self.journal.push_back(step);
        self.moves += 1;
    }

    /// What has happened since there had been `moves`, if the journal reaches back that far.
    pub fn since(&self, moves: u64) -> Option<impl Iterator<Item = &Move>> {
        Some(
            self.journal.range(
                self.journal
                    .len()
                    .checked_sub((self.moves - moves) as usize)?..,
            ),
        )
    }
}

fn count<K>(all: &mut Whereabouts<K>, kind: &Interned<K>, step: &Move) {
    let places = all.entry(kind.clone()).or_default();
    add(places, (step.slot, step.role), step.count);
    if places.is_empty() {
        all.remove(kind);
    }
}

/// Keeps no zeros.
pub(crate) fn add<K: Eq + Hash>(counts: &mut HashMap<K, i64>, key: K, change: i64) {
    let mut entry = match counts.entry(key) {
        std::collections::hash_map::Entry::Occupied(entry) => entry,
        vacant => vacant.insert_entry(0),
    };
    *entry.get_mut() += change;
    if *entry.get() == 0 {
        entry.remove();
    }
}
