//! The typed edits that are sent as patches.
//!
//! They serve where an [`Update`](crate::cache::Update) can't: for objects whose content the cache
//! doesn't keep, such as pods, and for writes that must not fail because of another's change.

use std::collections::BTreeMap;

use plimsoll_model::{PodPhase, Uid};
use serde::Serialize;

use crate::cache::Object;
use crate::views::{Condition, ConditionStatus, OwnerReference, StringMap, Time};

pub(super) const MERGE_PATCH: &str = "application/merge-patch+json";
const STRATEGIC_MERGE_PATCH: &str = "application/strategic-merge-patch+json";

/// One change to an object. Only `SetOwners` and `SetFinalizers` work on custom resources.
#[derive(Clone, Debug, PartialEq)]
pub enum Patch {
    /// Adds an owner, and these finalizers.
    AddOwner(OwnerReference, Vec<String>),
    RemoveOwner(Uid),
    /// Replaces the whole list, so send it only for an unchanged object.
    SetOwners(Vec<OwnerReference>),
    RemoveFinalizer(&'static str),
    /// Replaces the whole list, so send it only for an unchanged object.
    SetFinalizers(Vec<String>),
    /// Sets these labels, and leaves the others.
    Labels(StringMap),
    /// Sets these annotations, removes those that are `None`, and leaves the others.
    Annotations(BTreeMap<String, Option<String>>),
    /// Gives a Node its pods' address ranges.
    PodCidrs(Vec<String>),
    PodStatus(PodStatusPatch),
    /// Makes a pod's condition of this type false at this time, and removes its reason and message.
    ResetPodCondition(&'static str, Time),
}

/// The fields to set in a pod's status. Its other conditions stay.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodStatusPatch {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<PodPhase>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

impl Patch {
    /// Sets one annotation, or with `None` removes it.
    pub fn annotation(key: &str, value: Option<String>) -> Self {
        Self::Annotations(BTreeMap::from([(key.into(), value)]))
    }

    /// Sets one condition of a pod.
    pub fn pod_condition(condition: Condition) -> Self {
        Self::PodStatus(PodStatusPatch {
            conditions: vec![condition],
            ..PodStatusPatch::default()
        })
    }

    pub(super) fn media_type(&self) -> &'static str {
        match self {
            Self::SetOwners(_) | Self::SetFinalizers(_) => MERGE_PATCH,
            _ => STRATEGIC_MERGE_PATCH,
        }
    }

    /// What follows the object's path.
    pub(super) fn subresource(&self) -> &'static str {
        match self {
            Self::PodStatus(_) | Self::ResetPodCondition(..) => "/status",
            _ => "",
        }
    }

    pub(super) fn body(&self, preconditions: Preconditions) -> Body<'_> {
        let mut body = Body::from(preconditions);
        let metadata = &mut body.metadata;
        match self {
            Self::AddOwner(owner, finalizers) => {
                metadata.owner_references = Some(vec![OwnerEntry::Set(owner)]);
                metadata.finalizers = (!finalizers.is_empty()).then_some(finalizers);
            }
            Self::RemoveOwner(uid) => {
                let directive = "delete";
                metadata.owner_references = Some(vec![OwnerEntry::Directive { directive, uid }]);
            }
            Self::SetOwners(owners) => {
                metadata.owner_references = Some(owners.iter().map(OwnerEntry::Set).collect());
            }
            Self::RemoveFinalizer(name) => metadata.removed_finalizers = Some([name]),
            Self::SetFinalizers(finalizers) => metadata.finalizers = Some(finalizers),
            Self::Labels(labels) => metadata.labels = Some(labels),
            Self::Annotations(annotations) => metadata.annotations = Some(annotations),
            Self::PodCidrs(all) => {
                let first = all.first();
                body.spec = Some(NodeSpec { first, all });
            }
            Self::PodStatus(status) => body.status = Some(Status::Set(status)),
            Self::ResetPodCondition(r#type, now) => {
                let conditions = [ResetCondition {
                    r#type,
                    status: ConditionStatus::False,
                    last_transition_time: *now,
                    reason: None,
                    message: None,
                }];
                body.status = Some(Status::Reset { conditions });
            }
        }
        body
    }
}

/// What must still hold of an object for a write to go through.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Preconditions {
    uid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource_version: Option<String>,
}

impl Preconditions {
    /// Any version of this object will do, but not another object of the same name.
    pub fn same_uid(object: &Object) -> Self {
        Self::uid(object.uid.as_str())
    }

    /// The same for an object that isn't in the cache.
    pub fn uid(uid: &str) -> Self {
        Self {
            uid: uid.into(),
            resource_version: None,
        }
    }

    /// Only this version of the object will do.
    pub fn unchanged(object: &Object) -> Self {
        let version = object.resource_version;
        Self {
            resource_version: (version > 0).then(|| version.to_string()),
            ..Self::same_uid(object)
        }
    }
}

/// A patch as it is sent. A null would delete its field, so an absent field is left out.
#[derive(Default, Serialize)]
pub(super) struct Body<'a> {
    metadata: Metadata<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    spec: Option<NodeSpec<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status<'a>>,
}

impl From<Preconditions> for Body<'_> {
    fn from(preconditions: Preconditions) -> Self {
        let mut body = Self::default();
        body.metadata.preconditions = preconditions;
        body
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Metadata<'a> {
    #[serde(flatten)]
    preconditions: Preconditions,
    #[serde(skip_serializing_if = "Option::is_none")]
    owner_references: Option<Vec<OwnerEntry<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    finalizers: Option<&'a Vec<String>>,
    #[serde(rename = "$deleteFromPrimitiveList/finalizers")]
    #[serde(skip_serializing_if = "Option::is_none")]
    removed_finalizers: Option<[&'a str; 1]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    labels: Option<&'a StringMap>,
    #[serde(skip_serializing_if = "Option::is_none")]
    annotations: Option<&'a BTreeMap<String, Option<String>>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum OwnerEntry<'a> {
    Set(&'a OwnerReference),
    Directive {
        #[serde(rename = "$patch")]
        directive: &'static str,
        uid: &'a Uid,
    },
}

#[derive(Serialize)]
#[serde(untagged)]
enum Status<'a> {
    Set(&'a PodStatusPatch),
    Reset { conditions: [ResetCondition<'a>; 1] },
}

/// Unlike a [`Condition`], it sends an absent reason and message as nulls, which delete them.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ResetCondition<'a> {
    r#type: &'a str,
    status: ConditionStatus,
    last_transition_time: Time,
    reason: Option<&'a str>,
    message: Option<&'a str>,
}

#[derive(Serialize)]
struct NodeSpec<'a> {
    #[serde(rename = "podCIDR")]
    first: Option<&'a String>,
    #[serde(rename = "podCIDRs")]
    all: &'a [String],
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cache::resource::PODS;
    use crate::testing;

    #[test]
    fn a_patch_names_its_object_and_nothing_but_its_change() {
        let pod = json!({"metadata": {"uid": "u", "resourceVersion": "7"}});
        let pod = testing::object(PODS, &pod);
        let failed = PodStatusPatch {
            phase: Some(PodPhase::Failed),
            ..PodStatusPatch::default()
        };
        let cases = [
            (
                Patch::RemoveOwner("o".into()),
                json!({"metadata": {"ownerReferences": [{"$patch": "delete", "uid": "o"}]}}),
            ),
            (
                Patch::RemoveFinalizer("f"),
                json!({"metadata": {"$deleteFromPrimitiveList/finalizers": ["f"]}}),
            ),
            (
                Patch::SetOwners(Vec::new()),
                json!({"metadata": {"ownerReferences": []}}),
            ),
            (
                Patch::annotation("a", None),
                json!({"metadata": {"annotations": {"a": null}}}),
            ),
            (
                Patch::PodStatus(failed),
                json!({"status": {"phase": "Failed"}}),
            ),
            (
                Patch::ResetPodCondition("T", testing::NOW),
                json!({"status": {"conditions": [{
                    "type": "T",
                    "status": "False",
                    "lastTransitionTime": testing::NOW,
                    "reason": null,
                    "message": null,
                }]}}),
            ),
        ];
        for (patch, mut expected) in cases {
            expected["metadata"]["uid"] = json!("u");
            assert_eq!(json!(patch.body(Preconditions::same_uid(&pod))), expected);
            expected["metadata"]["resourceVersion"] = json!("7");
            assert_eq!(json!(patch.body(Preconditions::unchanged(&pod))), expected);
        }
    }
}
