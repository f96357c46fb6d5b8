//! One history's objects in one cluster, in the form in which the two clusters are compared.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plimsoll_harness::ObjectExt;
use plimsoll_twins::compare::{Difference, differences};
use serde_json::{Value, json};

use crate::mirror::{Object, Objects};
use crate::normal::normal_form;
use crate::references;

/// The key under which a view lists the objects that have gone since the last step.
pub const DELETED: &str = "deleted";

pub struct View {
    pub objects: Objects,
    pub namespace: String,
    /// By `Kind/name`. A name with a star stands for several objects.
    pub entries: BTreeMap<String, Vec<Entry>>,
    /// The keys of the objects that have gone since the last step, even if they were replaced.
    pub deleted: Vec<String>,
}

#[derive(Clone)]
pub struct Entry {
    pub normal: Arc<Value>,
    pub object: Arc<Object>,
}

impl View {
    /// `before` is the view on which the last step was played.
    pub fn new(objects: Objects, namespace: &str, before: Option<&View>) -> Self {
        let mut entries = BTreeMap::<_, Vec<Entry>>::new();
        for object in objects.by_uid.values() {
            let normalise = || normal_form(object.kind, &object.json, namespace, &objects.aliases);
            let normal = object.normal.get_or_init(|| normalise().into()).clone();
            let normal = references::mark_broken(normal, &object.json, &objects);
            let key = format!("{}/{}", object.kind.name, normal.name());
            let object = object.clone();
            entries
                .entry(key)
                .or_default()
                .push(Entry { normal, object });
        }
        for alike in entries.values_mut().filter(|alike| alike.len() > 1) {
            alike.sort_by_cached_key(|entry| entry.normal.to_string());
        }
        let mut deleted = Vec::new();
        for (key, alike) in before.iter().flat_map(|view| &view.entries) {
            let is_gone = |it: &&Entry| !objects.by_uid.contains_key(it.object.json.uid());
            deleted.extend(alike.iter().filter(is_gone).map(|_| key.clone()));
        }
        Self {
            objects,
            namespace: namespace.to_owned(),
            entries,
            deleted,
        }
    }

    /// The objects of a kind, in an order that is the same in both clusters.
    pub fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Entry> {
        let all = self.entries.values().flatten();
        all.filter(move |entry| entry.object.kind.name == kind)
    }

    /// What is compared. `adjust` may change or drop each key with its object.
    pub fn comparable(&self, adjust: impl Fn(&mut String, &mut Arc<Value>) -> bool) -> Comparable {
        let mut all = Comparable::new();
        let entries = self.entries.iter();
        let present = entries.flat_map(|(key, all)| all.iter().map(move |it| (key, it)));
        for (key, entry) in present {
            let (mut key, mut normal) = (key.clone(), entry.normal.clone());
            if adjust(&mut key, &mut normal) {
                all.entry(key).or_default().push(normal);
            }
        }
        for mut key in self.deleted.iter().cloned() {
            if adjust(&mut key, &mut Arc::default()) {
                let gone = all.entry(format!("{DELETED} {key}")).or_default();
                gone.push(json!("gone").into());
            }
        }
        all
    }
}

pub type Comparable = BTreeMap<String, Vec<Arc<Value>>>;

/// Each difference's path begins with the key of its object. Deletions come first.
pub fn compare(ours: &Comparable, upstream: &Comparable) -> Vec<Difference> {
    let mut found = Vec::new();
    for key in ours.keys().chain(upstream.keys()).collect::<BTreeSet<_>>() {
        let [mut left, mut right] =
            [ours, upstream].map(|it| it.get(key).cloned().unwrap_or_default());
        if left.len() != right.len() {
            found.push(Difference {
                path: format!("{key} (how many)"),
                ours: json!(left.len()),
                upstream: json!(right.len()),
            });
            continue;
        }
        left.retain(|object| {
            let twin = right.iter().position(|other| other == object);
            twin.map(|at| right.remove(at)).is_none()
        });
        for (left, right) in left.iter().zip(&right) {
            found.extend(differences(left, right).into_iter().map(|it| Difference {
                path: format!("{key} {}", it.path),
                ..it
            }));
        }
    }
    found.sort_by_key(|it| !it.path.starts_with(DELETED));
    found
}

/// Whether our cluster has deleted, or has begun to delete, something that upstream's keeps.
pub fn is_extra_deletion(difference: &Difference) -> bool {
    let Difference {
        path,
        ours,
        upstream,
    } = difference;
    (path.starts_with(DELETED) && ours.as_u64() > upstream.as_u64())
        || (path.ends_with(".metadata.deletionTimestamp") && upstream.is_null())
}
