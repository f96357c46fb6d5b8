//! The objects of one kind, merged from two sources: the watch, and the answers to our own writes.
//!
//! An answer is usually ahead of the watch. With it in the table at once, a controller always sees
//! its own writes, and so never creates or deletes twice. The merge compares resource versions as
//! numbers, which holds for etcd.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::rc::Rc;

use plimsoll_model::Uid;

use super::{Key, Object};

/// One change to the table. The `on_` methods decide on them, and [`Table::apply`] makes them.
pub(super) struct Delta {
    key: Key,
    /// `None` removes what is under the key.
    pub new: Option<Rc<Object>>,
}

impl Delta {
    fn put(object: Rc<Object>) -> Self {
        Self {
            key: object.key.clone(),
            new: Some(object),
        }
    }

    fn remove(object: &Object) -> Self {
        Self {
            key: object.key.clone(),
            new: None,
        }
    }
}

#[derive(Default)]
pub(super) struct Table {
    objects: BTreeMap<Key, Rc<Object>>,
    /// The objects without a controller.
    orphans: BTreeSet<Key>,
    /// The resource version that the watch has reached.
    watch_version: u64,
    /// The objects that we have deleted, and of which the watch may still bring earlier versions.
    tombstones: HashSet<Uid>,
}

impl Table {
    pub fn get(&self, key: &Key) -> Option<&Rc<Object>> {
        self.objects.get(key)
    }

    pub fn all(&self) -> impl Iterator<Item = &Rc<Object>> {
        self.objects.values()
    }

    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &Rc<Object>> {
        self.objects
            .range(Key::new(namespace, "")..)
            .map(|(_, object)| object)
            .take_while(move |object| object.namespace() == namespace)
    }

    pub fn orphans_in(&self, namespace: &str) -> impl Iterator<Item = &Rc<Object>> {
        self.orphans
            .range(Key::new(namespace, "")..)
            .take_while(move |key| *key.namespace == *namespace)
            .filter_map(|key| self.objects.get(key))
    }

    /// A list of all objects has come, with this resource version.
    pub fn on_list(&mut self, listed: Vec<Rc<Object>>, version: u64) -> Vec<Delta> {
        // After a restore from a snapshot, versions start lower, and nothing that we hold counts.
        let is_restored = version < self.watch_version || version == 0;
        let is_ahead_of_list = |held: &Object| !is_restored && held.resource_version > version;

        let keys: HashSet<_> = listed.iter().map(|object| &object.key).collect();
        let mut deltas: Vec<_> = self
            .all()
            .filter(|held| !keys.contains(&held.key) && !is_ahead_of_list(held))
            .map(|held| Delta::remove(held))
            .collect();

        let uids = listed.iter().map(|object| &object.uid);
        let still_listed = uids.filter(|uid| !is_restored && self.tombstones.contains(uid));
        self.tombstones = still_listed.cloned().collect();

        for object in listed {
            // Any other version counts, not only a later one: a restore that raises the revision
            // brings back old versions in a list with a new one.
            let differs = self.get(&object.key).is_none_or(|held| {
                held.resource_version != object.resource_version && !is_ahead_of_list(held)
            });
            if is_restored || (differs && !self.tombstones.contains(&object.uid)) {
                deltas.push(Delta::put(object));
            }
        }
        self.watch_version = version;
        deltas
    }

    /// The watch says that the object was added or modified.
    pub fn on_changed(&mut self, object: Rc<Object>) -> Option<Delta> {
        self.watch_version = object.resource_version;
        self.is_newer(&object).then(|| Delta::put(object))
    }

    /// The watch says that the object was deleted.
    pub fn on_deleted(&mut self, object: &Object) -> Option<Delta> {
        self.watch_version = object.resource_version;
        self.tombstones.remove(&object.uid);
        self.holds(object).then(|| Delta::remove(object))
    }

    /// An answer that the watch has already passed is ignored, since its object may be gone by now.
    pub fn on_own_write(&self, object: Rc<Object>) -> Option<Delta> {
        let is_ahead_of_watch = object.resource_version > self.watch_version;
        (is_ahead_of_watch && self.is_newer(&object)).then(|| Delta::put(object))
    }

    pub fn on_own_deletion(&mut self, object: &Object) -> Option<Delta> {
        let is_first = self.holds(object) && self.tombstones.insert(object.uid.clone());
        is_first.then(|| Delta::remove(object))
    }

    fn holds(&self, object: &Object) -> bool {
        self.get(&object.key)
            .is_some_and(|held| held.uid == object.uid)
    }

    fn is_newer(&self, object: &Object) -> bool {
        let version = object.resource_version;
        let is_later = |held: &Rc<Object>| version == 0 || held.resource_version < version;
        !self.tombstones.contains(&object.uid) && self.get(&object.key).is_none_or(is_later)
    }

    pub fn shrink(&mut self) {
        self.tombstones.shrink_to_fit();
    }

    /// Returns the object that was under the key.
    pub fn apply(&mut self, Delta { key, new }: &Delta) -> Option<Rc<Object>> {
        self.orphans.remove(key);
        let Some(new) = new else {
            return self.objects.remove(key);
        };
        if new.controller().is_none() {
            self.orphans.insert(key.clone());
        }
        self.objects.insert(key.clone(), new.clone())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cache::resource::LEASES;
    use crate::testing;

    fn object(name: &str, version: u64) -> Rc<Object> {
        let metadata = json!({"name": name, "uid": name, "resourceVersion": version.to_string()});
        testing::object(LEASES, &json!({"metadata": metadata}))
    }

    /// The versions that the table holds after this step.
    fn after<D>(table: &mut Table, step: impl FnOnce(&mut Table) -> D) -> Vec<u64>
    where
        D: IntoIterator<Item = Delta>,
    {
        for delta in step(table) {
            table.apply(&delta);
        }
        table.all().map(|object| object.resource_version).collect()
    }

    #[test]
    fn a_write_shows_at_once_and_no_late_event_undoes_it() {
        let table = &mut Table::default();
        assert_eq!(after(table, |it| it.on_list(vec![object("a", 1)], 5)), [1]);
        assert_eq!(after(table, |it| it.on_own_write(object("b", 9))), [1, 9]);
        assert_eq!(
            after(table, |it| it.on_list(vec![object("a", 1)], 6)),
            [1, 9]
        );
        assert_eq!(after(table, |it| it.on_changed(object("b", 7))), [1, 9]);
        assert_eq!(after(table, |it| it.on_own_deletion(&object("a", 1))), [9]);
        assert_eq!(after(table, |it| it.on_changed(object("a", 8))), [9]);
    }

    #[test]
    fn a_late_answer_revives_nothing_and_a_restore_replaces_all() {
        let table = &mut Table::default();
        after(table, |it| it.on_changed(object("a", 7)));
        assert!(after(table, |it| it.on_deleted(&object("a", 8))).is_empty());
        assert!(after(table, |it| it.on_own_write(object("a", 7))).is_empty());
        assert_eq!(after(table, |it| it.on_own_write(object("b", 9))), [9]);
        assert_eq!(after(table, |it| it.on_list(vec![object("b", 2)], 3)), [2]);
        assert_eq!(
            after(table, |it| it.on_list(vec![object("b", 1)], 1_000_000)),
            [1]
        );
    }
}
