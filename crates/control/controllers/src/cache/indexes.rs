//! Finding cached objects by UID, by owner, and for pods by node.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use plimsoll_model::Uid;

use super::Object;

#[derive(Default)]
pub(super) struct Indexes {
    by_uid: HashMap<Uid, Rc<Object>>,
    by_owner: Index,
    by_node: Index,
}

/// The UIDs of the objects that have each value.
#[derive(Default)]
struct Index(HashMap<Box<str>, HashSet<Uid>>);

impl Indexes {
    pub fn get(&self, uid: &Uid) -> Option<&Rc<Object>> {
        self.by_uid.get(uid)
    }

    pub fn dependents(&self, owner: &Uid) -> impl Iterator<Item = &Rc<Object>> {
        let uids = self.by_owner.get(owner.as_str());
        uids.filter_map(|uid| self.get(uid))
    }

    pub fn pods_on_node(&self, node: &str) -> impl Iterator<Item = &Rc<Object>> {
        self.by_node.get(node).filter_map(|uid| self.get(uid))
    }

    /// `old` and `new` are versions of the object with this UID.
    pub fn update(&mut self, uid: &Uid, old: Option<&Rc<Object>>, new: Option<&Rc<Object>>) {
        match new {
            Some(new) => self.by_uid.insert(uid.clone(), new.clone()),
            None => self.by_uid.remove(uid),
        };
        self.by_owner.update(uid, owner_uids(old), owner_uids(new));
        self.by_node.update(uid, node_name(old), node_name(new));
    }

    /// Gives back memory. It leaves room to double, so that steady churn rebuilds no table.
    pub fn shrink(&mut self) {
        self.by_uid.shrink_to(2 * self.by_uid.len());
        self.by_owner.shrink();
        self.by_node.shrink();
    }
}

fn owner_uids(object: Option<&Rc<Object>>) -> impl Iterator<Item = &str> + Clone {
    let owners = object.map_or(&[][..], |object| &object.owner_references);
    owners.iter().map(|owner| owner.uid.as_str())
}

fn node_name(pod: Option<&Rc<Object>>) -> impl Iterator<Item = &str> + Clone {
    let name = pod.map(|pod| &*pod.pod().node_name);
    name.filter(|name| !name.is_empty()).into_iter()
}

impl Index {
    fn get(&self, value: &str) -> impl Iterator<Item = &Uid> + use<'_> {
        self.0.get(value).into_iter().flatten()
    }

    fn update<'a, Values>(&mut self, uid: &Uid, old: Values, new: Values)
    where
        Values: Iterator<Item = &'a str> + Clone,
    {
        if old.clone().eq(new.clone()) {
            return;
        }
        for value in old {
            if let Some(uids) = self.0.get_mut(value) {
                uids.remove(uid);
                if uids.is_empty() {
                    self.0.remove(value);
                }
            }
        }
        for value in new {
            self.0.entry(value.into()).or_default().insert(uid.clone());
        }
    }

    fn shrink(&mut self) {
        self.0.shrink_to(2 * self.0.len());
        for uids in self.0.values_mut() {
            uids.shrink_to(2 * uids.len());
        }
    }
}
