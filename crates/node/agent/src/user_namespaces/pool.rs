//! Decides which range of IDs a pod gets. It does no I/O.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
};

use plimsoll_model::Uid;

use super::IdRange;

/// The IDs that are for pods, in slots of equal size.
pub struct Pool {
    ids: IdRange,
    ids_per_pod: u32,
    taken: HashMap<Uid, IdRange>,
}

impl Pool {
    pub fn new(ids: IdRange, ids_per_pod: u32) -> Self {
        Self {
            ids,
            ids_per_pod,
            taken: HashMap::new(),
        }
    }

    pub fn has(&self, uid: &Uid) -> bool {
        self.taken.contains_key(uid)
    }

    /// Records a range that a pod has already. It need not be a slot, since the settings may have
    /// changed.
    pub fn claim(&mut self, uid: Uid, range: IdRange) {
        self.taken.insert(uid, range);
    }

    pub fn release(&mut self, uid: &Uid) {
        self.taken.remove(uid);
    }

    /// Whether `range` is a free slot.
    pub fn can_give(&self, range: IdRange) -> bool {
        range.count == self.ids_per_pod
            && range.first.is_multiple_of(self.ids_per_pod)
            && range.first >= self.ids.first
            && range.end() <= self.ids.end()
            && !self.taken.values().any(|other| other.overlaps(range))
    }

    /// Returns the pod's range, or else gives it a free slot.
    ///
    /// The search starts at random, as kubelet's does. The lowest slots hold the subordinate IDs
    /// that distributions give to their users, and are no place for every node's first pods.
    pub fn allocate(&mut self, uid: &Uid) -> Option<IdRange> {
        if let Some(range) = self.taken.get(uid) {
            return Some(*range);
        }
        let count = self.ids_per_pod;
        let slots = self.ids.count.checked_div(count)?;
        let start = (RandomState::new().hash_one(uid) as u32).checked_rem(slots)?;
        let range = (start..slots)
            .chain(0..start)
            .filter_map(|slot| self.ids.first.checked_add(slot.checked_mul(count)?))
            .map(|first| IdRange { first, count })
            .find(|range| self.can_give(*range))?;
        self.claim(uid.clone(), range);
        Some(range)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(first: u32, count: u32) -> IdRange {
        IdRange { first, count }
    }

    #[test]
    fn no_two_pods_share_an_id_even_if_one_is_from_other_settings() {
        let mut pool = Pool::new(range(100, 400), 100);
        pool.claim(Uid::new("earlier"), range(150, 100));
        let mut allocate = |name| pool.allocate(&Uid::new(name)).map(|range| range.first);
        let (a, b) = (allocate("a"), allocate("b"));
        assert_eq!((a.min(b), a.max(b)), (Some(300), Some(400)));
        assert_eq!((allocate("a"), allocate("c")), (a, None));
        pool.release(&Uid::new("b"));
        assert_eq!(pool.allocate(&Uid::new("c")).map(|it| it.first), b);
    }

    #[test]
    fn a_damaged_record_gets_no_pod_the_nodes_own_ids() {
        let pool = Pool::new(range(100, 400), 100);
        assert!(pool.can_give(range(400, 100)));
        for (first, count) in [(0, 100), (500, 100), (150, 100), (100, 200), (100, 0)] {
            assert!(!pool.can_give(range(first, count)), "{first} {count}");
        }
    }
}
