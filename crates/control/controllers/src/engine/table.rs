//! The objects of one kind, and the rules that merge two sources of them: the watch, and the
//! answers to our own writes.
//!
//! An answer is usually ahead of the watch. With it in the table at once, a controller always sees
//! its own writes, and so never creates or deletes twice.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::rc::Rc;

use plimsoll_model::Uid;

use super::{Key, Object};

/// What to put under a key, or `None` to remove what is there.
pub(super) type Edit = (Key, Option<Rc<Object>>);

#[derive(Default)]
pub(super) struct Table {
    pub objects: BTreeMap<Key, Rc<Object>>,
    /// Those without a controller.
    pub orphans: BTreeSet<Key>,
    /// How far the watch has come.
    position: u64,
    /// Deleted by us, but not yet on the watch, which may still bring earlier versions.
    gone: HashSet<Uid>,
}

impl Table {
    pub fn listed(&mut self, all: Vec<Rc<Object>>, version: u64) -> Vec<Edit> {
        let keys: HashSet<_> = all.iter().map(|object| &object.key).collect();
        // After a restore from a snapshot, versions start lower, and nothing that we hold counts.
        let is_rewound = version < self.position || version == 0;
        let is_ahead = |held: &Object| !is_rewound && held.version > version;
        let missing = self
            .objects
            .values()
            .filter(|held| !keys.contains(&held.key) && !is_ahead(held));
        let mut edits: Vec<Edit> = missing.map(|held| (held.key.clone(), None)).collect();
        self.gone = all
            .iter()
            .map(|it| &it.uid)
            .filter(|uid| !is_rewound && self.gone.contains(uid))
            .cloned()
            .collect();
        // A restore that raises the revision brings back old versions in a list with a new one.
        let is_news = |object: &Rc<Object>| {
            let is_outdated = |held: &Rc<Object>| held.version != object.version && !is_ahead(held);
            is_rewound
                || (!self.gone.contains(&object.uid)
                    && self.objects.get(&object.key).is_none_or(is_outdated))
        };
        edits.extend(
            all.into_iter()
                .filter(is_news)
                .map(|object| (object.key.clone(), Some(object))),
        );
        self.position = version;
        edits
    }

    pub fn changed(&mut self, object: Rc<Object>) -> Option<Edit> {
        self.position = object.version;
        self.is_news(&object)
            .then(|| (object.key.clone(), Some(object)))
    }

    pub fn deleted(&mut self, object: &Object) -> Option<Edit> {
        self.position = object.version;
        self.gone.remove(&object.uid);
        self.holds(object).then(|| (object.key.clone(), None))
    }

    /// An answer that the watch has passed may be of an object that is gone since.
    pub fn written(&self, object: Rc<Object>) -> Option<Edit> {
        (object.version > self.position && self.is_news(&object))
            .then(|| (object.key.clone(), Some(object)))
    }

    pub fn removed_by_us(&mut self, object: &Object) -> Option<Edit> {
        (self.holds(object) && self.gone.insert(object.uid.clone()))
            .then(|| (object.key.clone(), None))
    }

    fn holds(&self, object: &Object) -> bool {
        self.objects
            .get(&object.key)
            .is_some_and(|held| held.uid == object.uid)
    }

    fn is_news(&self, object: &Object) -> bool {
        let is_later = |held: &Rc<Object>| object.version == 0 || held.version < object.version;
        !self.gone.contains(&object.uid) && self.objects.get(&object.key).is_none_or(is_later)
    }

    pub fn shrink(&mut self) {
        self.gone.shrink_to_fit();
    }

    /// Returns what was there.
    pub fn apply(&mut self, (key, new): &Edit) -> Option<Rc<Object>> {
        self.orphans.remove(key);
        let Some(new) = new else {
            return self.objects.remove(key);
        };
        self.orphans
            .extend(new.controller().is_none().then(|| key.clone()));
        self.objects.insert(key.clone(), new.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::super::decoder::Decoder;
    use super::super::{LEASES, json};
    use super::*;

    fn object(name: &str, version: u64) -> Rc<Object> {
        let text = json!({"metadata": {"name": name, "uid": name, "resourceVersion": version.to_string()}}).to_string();
        Rc::new(
            Decoder::default()
                .decode(&Rc::new(LEASES.clone()), text.as_bytes())
                .unwrap(),
        )
    }

    fn after<E: IntoIterator<Item = Edit>>(
        table: &mut Table,
        step: impl FnOnce(&mut Table) -> E,
    ) -> Vec<u64> {
        step(table)
            .into_iter()
            .for_each(|edit| drop(table.apply(&edit)));
        table
            .objects
            .values()
            .map(|object| object.version)
            .collect()
    }

    #[test]
    fn a_write_shows_at_once_and_no_late_news_undoes_it() {
        let table = &mut Table::default();
        assert_eq!(after(table, |it| it.listed(vec![object("a", 1)], 5)), [1]);
        assert_eq!(after(table, |it| it.written(object("b", 9))), [1, 9]);
        assert_eq!(
            after(table, |it| it.listed(vec![object("a", 1)], 6)),
            [1, 9]
        );
        assert_eq!(after(table, |it| it.changed(object("b", 7))), [1, 9]);
        assert_eq!(after(table, |it| it.removed_by_us(&object("a", 1))), [9]);
        assert_eq!(after(table, |it| it.changed(object("a", 8))), [9]);
    }

    #[test]
    fn a_late_answer_revives_nothing_and_a_restore_replaces_all() {
        let table = &mut Table::default();
        after(table, |it| it.changed(object("a", 7)));
        assert!(after(table, |it| it.deleted(&object("a", 8))).is_empty());
        assert!(after(table, |it| it.written(object("a", 7))).is_empty());
        assert_eq!(after(table, |it| it.written(object("b", 9))), [9]);
        assert_eq!(after(table, |it| it.listed(vec![object("b", 2)], 3)), [2]);
        assert_eq!(
            after(table, |it| it.listed(vec![object("b", 1)], 1_000_000)),
            [1]
        );
    }
}
