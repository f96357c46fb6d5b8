//! What the scheduler keeps of every pod, bound or not. Replicas share most of it.

use plimsoll_model::selectors::Labels;
use plimsoll_model::{Interned, Uid};
use serde::Deserialize;

use super::PodRequirements;

#[derive(Clone, Debug, PartialEq)]
pub struct PodInfo {
    pub uid: Uid,
    pub name: Box<str>,
    pub(crate) meta: Interned<PodMeta>,
    pub(crate) requirements: Interned<PodRequirements>,
    /// In seconds since 1970, like all times in this crate. It is `i64::MAX` until the pod starts.
    pub(crate) start_time: i64,
    /// For a pod that is being deleted, the seconds that it was given to stop.
    pub(crate) deletion_grace_period: Option<i64>,
}

impl PodInfo {
    pub fn namespace(&self) -> &str {
        &self.meta.namespace
    }

    pub fn priority(&self) -> i32 {
        self.requirements.priority
    }

    pub fn is_terminating(&self) -> bool {
        self.deletion_grace_period.is_some()
    }

    /// Whether the two pods would have the same effect on any node that they are on.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        self.meta == other.meta
            && self.requirements == other.requirements
            && self.deletion_grace_period == other.deletion_grace_period
    }
}

/// The part of a pod's metadata by which selectors and spread constraints match it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodMeta {
    pub namespace: String,
    pub labels: Labels,
    /// The pod's controller, if it is of a kind whose pods are spread by default.
    pub controller: Option<ControllerRef>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ControllerRef {
    pub kind: ControllerKind,
    pub name: String,
}

#[derive(Debug, Deserialize, PartialEq, Eq, Hash)]
pub(crate) enum ControllerKind {
    ReplicaSet,
    StatefulSet,
    ReplicationController,
}

impl ControllerKind {
    pub const NAMES: [&str; 3] = ["ReplicaSet", "StatefulSet", "ReplicationController"];
}

/// The fields that a [`PodMeta`] is made from: the namespace, the labels, and the controller's kind
/// and name. They are in a tuple because every pod event serialises them to find the shared copy.
type MetaFields = (String, Option<Labels>, Option<(ControllerKind, String)>);

impl PodMeta {
    pub fn new((namespace, labels, controller): MetaFields) -> Self {
        Self {
            namespace,
            labels: labels.unwrap_or_default(),
            controller: controller.map(|(kind, name)| ControllerRef { kind, name }),
        }
    }
}
