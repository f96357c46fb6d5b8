//! One version of one object, as the cache keeps it.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::fmt;
use std::rc::Rc;

use plimsoll_model::selectors::{Labels, Selector};
use plimsoll_model::{Interned, Uid};

use super::{PodSummary, Resource};
use crate::views::{ObjectReference, OwnerReference, Time};

/// An object's namespace and name. It is also what a work queue holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// Empty for a cluster-scoped object.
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

    pub fn cluster_scoped(name: &str) -> Self {
        Self::new("", name)
    }

    /// The key of another name in the same namespace.
    pub fn with_name(&self, name: &str) -> Self {
        Self {
            namespace: self.namespace.clone(),
            name: name.into(),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.namespace.is_empty() {
            write!(out, "{}/", self.namespace)?;
        }
        out.write_str(&self.name)
    }
}

/// An object of any kind: its metadata, and its content in a compact form.
pub struct Object {
    pub resource: Rc<Resource>,
    pub key: Key,
    pub uid: Uid,
    /// 0 if the server's versions aren't numbers, as an aggregated API's may not be.
    pub resource_version: u64,
    pub generation: i64,
    pub creation_timestamp: Time,
    /// When its grace period ends, if it is being deleted.
    pub deletion_timestamp: Option<Time>,
    /// A pod's is 0 once its node has stopped it.
    pub deletion_grace_period_seconds: Option<i64>,
    pub labels: Interned<Labels>,
    pub owner_references: Interned<Vec<OwnerReference>>,
    pub finalizers: Vec<String>,
    /// Its `spec.selector`. `None` selects nothing.
    pub selector: Option<Selector>,
    pub(super) content: Content,
}

pub(super) enum Content {
    /// No controller reads more of this kind than its metadata.
    None,
    /// Why its content doesn't fit its kind. It still exists, owns and is owned.
    Unreadable(Box<str>),
    /// Its JSON. Text takes a tenth of the memory of a parsed tree.
    Text(Box<str>),
    Pod(Box<PodSummary>),
}

impl Object {
    /// Why its content can't be read, if so. A controller must then decide nothing by that content.
    pub fn unreadable(&self) -> Option<&str> {
        match &self.content {
            Content::Unreadable(why) => Some(why),
            _ => None,
        }
    }

    /// What is known of this pod. Any other object has the summary of an empty pod.
    pub fn pod(&self) -> &PodSummary {
        thread_local! {
            static EMPTY: &'static PodSummary = Box::leak(Box::default());
        }
        match &self.content {
            Content::Pod(pod) => pod,
            _ => EMPTY.with(|empty| *empty),
        }
    }

    pub fn name(&self) -> &str {
        &self.key.name
    }

    pub fn namespace(&self) -> &str {
        &self.key.namespace
    }

    /// The value of a label, which is empty if the label is absent.
    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", String::as_str)
    }

    pub fn is_being_deleted(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// The owner that is its controller.
    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    pub fn is_controlled_by(&self, owner: &Self) -> bool {
        self.controller()
            .is_some_and(|controller| controller.uid == owner.uid.as_str())
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }

    /// Whether its selector matches the labels of `other`.
    pub fn selects(&self, other: &Self) -> bool {
        self.selector
            .as_ref()
            .is_some_and(|selector| selector.matches(&other.labels))
    }

    /// The owner reference that makes this object the controller of another.
    pub fn controller_reference(&self) -> OwnerReference {
        OwnerReference {
            api_version: self.resource.api_version.to_string(),
            kind: self.resource.kind.to_string(),
            name: self.name().into(),
            uid: self.uid.to_string(),
            controller: true,
            block_owner_deletion: true,
        }
    }

    /// A reference by kind, namespace, name and UID.
    pub fn reference(&self) -> ObjectReference {
        ObjectReference {
            kind: self.resource.kind.to_string(),
            namespace: self.namespace().into(),
            name: self.name().into(),
            uid: self.uid.to_string(),
            ..ObjectReference::default()
        }
    }

    /// The same with its API version, as a volume's `claimRef` has it.
    pub fn versioned_reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: self.resource.api_version.to_string(),
            ..self.reference()
        }
    }

    /// Whether it is a pod that neither has terminated nor is being deleted.
    pub fn is_active(&self) -> bool {
        !self.is_being_deleted() && !self.pod().phase.is_terminal()
    }
}

/// Two are equal if they are the same version of the same object.
impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
            && self.uid == other.uid
            && self.resource_version == other.resource_version
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.resource.kind, self.key)
    }
}
