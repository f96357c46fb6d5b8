//! One version of one object, as the cache keeps it.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use plimsoll_model::Interned;
use plimsoll_model::Uid;
use plimsoll_model::selectors::{Labels, Selector};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Pod, Resource, verbatim};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// Empty for an object of the cluster.
    pub namespace: Rc<str>,
    pub name: Rc<str>,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// Another name in the same namespace.
    pub fn beside(&self, name: &str) -> Self {
        Self {
            namespace: self.namespace.clone(),
            name: name.into(),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{}{}{}",
            self.namespace,
            if self.namespace.is_empty() { "" } else { "/" },
            self.name
        )
    }
}

#[derive(Clone, Debug, Default, Deserialize, serde::Serialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub controller: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub block_owner_deletion: bool,
}

pub struct Object {
    pub resource: Rc<Resource>,
    pub key: Key,
    pub uid: Uid,
    /// 0 where the server's versions aren't numbers.
    pub version: u64,
    pub generation: i64,
    pub created: i64,
    /// When its grace period ends.
    pub deleted: Option<i64>,
    /// The length of that period, in seconds. A pod's is 0 once its node has stopped it.
    pub deletion_grace: Option<i64>,
    pub labels: Interned<Labels>,
    pub owners: Interned<Vec<Owner>>,
    pub finalizers: Vec<String>,
    /// `None` selects nothing.
    pub selector: Option<Selector>,
    pub(super) body: Body,
}

pub(super) enum Body {
    None,
    /// Why its content isn't what its kind calls for. It still exists, owns and is owned.
    Unreadable(Box<str>),
    /// Text takes a tenth of the memory of a tree.
    Text(RefCell<Box<str>>),
    Pod(Box<Pod>),
}

impl Object {
    /// Null if only its metadata is kept.
    pub fn json(&self) -> Value {
        let Body::Text(text) = &self.body else {
            return Value::Null;
        };
        self.parse().unwrap_or_else(|_| {
            // The slow reading is done once, and its result kept.
            let value = verbatim::read(text.borrow().as_bytes()).unwrap_or_default();
            text.replace(value.to_string().into());
            value
        })
    }

    pub fn parse<T: serde::de::DeserializeOwned>(&self) -> serde_json::Result<T> {
        match &self.body {
            Body::Text(text) => serde_json::from_slice(text.borrow().as_bytes()),
            _ => serde_json::from_slice(b"null"),
        }
    }

    /// Why nothing but its metadata is known, although its kind is kept with more. Decide nothing
    /// by its content then.
    pub fn unreadable(&self) -> Option<&str> {
        if let Body::Unreadable(why) = &self.body {
            Some(why)
        } else {
            None
        }
    }

    /// For any other object, that of an empty pod.
    pub fn pod(&self) -> &Pod {
        thread_local! {
            static NONE: &'static Pod = Box::leak(Box::default());
        }
        if let Body::Pod(pod) = &self.body {
            pod
        } else {
            NONE.with(|none| *none)
        }
    }

    pub fn name(&self) -> &str {
        &self.key.name
    }

    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", String::as_str)
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.owners.iter().find(|owner| owner.controller)
    }

    pub fn is_controlled_by(&self, owner: &Self) -> bool {
        self.controller()
            .is_some_and(|controller| controller.uid == owner.uid.as_str())
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }

    pub fn selects(&self, other: &Self) -> bool {
        self.selector
            .as_ref()
            .is_some_and(|selector| selector.matches(&other.labels))
    }

    /// The reference that makes it another's controller.
    pub fn as_owner(&self) -> Value {
        let Resource {
            api_version, kind, ..
        } = &*self.resource;
        let (name, uid) = (self.name(), self.uid.as_str());
        json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true, "blockOwnerDeletion": true})
    }

    pub fn reference(&self) -> Value {
        json!({"kind": self.resource.kind, "namespace": self.key.namespace, "name": self.name(), "uid": self.uid.as_str()})
    }

    /// A pod that neither has ended nor is being deleted.
    pub fn is_active(&self) -> bool {
        self.deleted.is_none() && !self.pod().phase.has_ended()
    }
}
