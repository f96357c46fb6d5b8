//! The volume that a claim gets, or why it gets none.

use std::rc::Rc;

use k8s_openapi::api::core::v1::{
    HostPathVolumeSource, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm,
    VolumeNodeAffinity,
};
use plimsoll_model::local_volumes::{CREATED, FOLDER, PROVISIONER};
use plimsoll_model::storage::{SELECTED_NODE, VolumePhase};

use crate::cache::{Object, Typed};
use crate::engine::{Event, Patch};
use crate::storage::annotations::{BOUND_BY_CONTROLLER, PROVISIONED_BY, STORAGE_PROVISIONER};
use crate::views::ObjectMeta;
use crate::views::persistent_volume::{PersistentVolume, PersistentVolumeSpec};
use crate::views::persistent_volume_claim::PersistentVolumeClaim;
use crate::views::storage_class::StorageClass;

pub const NAME_PREFIX: &str = "pvc-";
/// On a volume, it names the node that has the folder.
pub const NODE_ANNOTATION: &str = "plimsoll.io/node";
/// Holds a volume that is deleted by hand until its folder is gone.
pub const FINALIZER: &str = "plimsoll.io/local-volume";
const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

pub fn volume_name(claim: &Object) -> String {
    format!("{NAME_PREFIX}{}", claim.uid)
}

/// The name of the node that the scheduler has chosen for the claim's first pod.
pub fn selected_node(claim: &PersistentVolumeClaim) -> Option<&str> {
    claim.metadata.annotation(SELECTED_NODE)
}

pub struct Inputs<'a> {
    pub claim: &'a Typed<PersistentVolumeClaim>,
    pub class: Option<Typed<StorageClass>>,
    pub selected_node: Option<Rc<Object>>,
    /// Whether the claim's volume exists already.
    pub has_volume: bool,
}

pub enum ProvisionPlan {
    Nothing,
    Refuse(Event),
    /// The selected node is gone. This patch of the claim tells the scheduler to choose again.
    Reschedule(Patch),
    Create {
        volume: Box<PersistentVolume>,
        then: Event,
    },
}

pub fn plan(inputs: &Inputs) -> ProvisionPlan {
    let claim = inputs.claim;
    let is_due = claim.metadata.annotation(STORAGE_PROVISIONER) == Some(PROVISIONER)
        && claim.spec.volume_name.is_empty()
        && !claim.object.is_being_deleted()
        && !inputs.has_volume;
    let Some(class) = inputs.class.as_ref().filter(|_| is_due) else {
        return ProvisionPlan::Nothing;
    };
    if let Some(why) = unsupported(claim) {
        return refuse(why);
    }
    let Some(node) = &inputs.selected_node else {
        return ProvisionPlan::Reschedule(Patch::annotation(SELECTED_NODE, None));
    };
    if node.label(HOSTNAME_LABEL).is_empty() {
        return refuse(&format!("{} has no label {HOSTNAME_LABEL}", node.name()));
    }
    let volume = Box::new(new_volume(claim, class, node));
    let message = format!(
        "Made the volume {} on {}",
        volume.metadata.name,
        node.name()
    );
    ProvisionPlan::Create {
        volume,
        then: Event::normal("ProvisioningSucceeded", message),
    }
}

fn unsupported(claim: &PersistentVolumeClaim) -> Option<&'static str> {
    let spec = &claim.spec;
    if spec.volume_mode.as_deref() == Some("Block") {
        Some("volumeMode: Block is not supported")
    } else if spec.access_modes.iter().any(|mode| mode.ends_with("Many")) {
        Some("only the access modes ReadWriteOnce and ReadWriteOncePod are supported")
    } else if spec.data_source_ref.is_some() || spec.selector.is_some() {
        Some("a data source or a selector is not supported")
    } else if selected_node(claim).is_none() {
        Some("the class needs volumeBindingMode: WaitForFirstConsumer")
    } else {
        None
    }
}

fn refuse(why: &str) -> ProvisionPlan {
    let message = format!("A folder on a node can't serve this claim: {why}.");
    ProvisionPlan::Refuse(Event::warning("ProvisioningFailed", message))
}

fn new_volume(
    claim: &Typed<PersistentVolumeClaim>,
    class: &Typed<StorageClass>,
    node: &Object,
) -> PersistentVolume {
    let name = volume_name(&claim.object);
    let mut capacity = claim.spec.resources.requests.clone();
    capacity.retain(|resource, _| resource == "storage");
    let mut volume = PersistentVolume {
        spec: PersistentVolumeSpec {
            claim_ref: Some(claim.object.versioned_reference()),
            capacity,
            access_modes: claim.spec.access_modes.clone(),
            storage_class_name: class.object.name().into(),
            persistent_volume_reclaim_policy: class.reclaim_policy,
            node_affinity: Some(affinity_to(node)),
            host_path: Some(HostPathVolumeSource {
                path: format!("{FOLDER}/{name}"),
                type_: Some("DirectoryOrCreate".into()),
            }),
            ..PersistentVolumeSpec::default()
        },
        metadata: ObjectMeta::named(name),
        ..PersistentVolume::default()
    };
    volume.set_phase(VolumePhase::Pending, "");
    let metadata = &mut volume.metadata;
    metadata.finalizers.push(FINALIZER.into());
    metadata.set_annotation(PROVISIONED_BY, PROVISIONER);
    metadata.set_annotation(BOUND_BY_CONTROLLER, "yes");
    metadata.set_annotation(NODE_ANNOTATION, node.name());
    metadata.set_annotation(CREATED, "false");
    volume
}

fn affinity_to(node: &Object) -> VolumeNodeAffinity {
    let by_hostname = NodeSelectorRequirement {
        key: HOSTNAME_LABEL.into(),
        operator: "In".into(),
        values: Some(vec![node.label(HOSTNAME_LABEL).into()]),
    };
    let term = NodeSelectorTerm {
        match_expressions: Some(vec![by_hostname]),
        match_fields: None,
    };
    VolumeNodeAffinity {
        required: Some(NodeSelector {
            node_selector_terms: vec![term],
        }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cache::resource::NODES;
    use crate::storage::fixtures::{claim, class};
    use crate::testing::{self, NOW, with};

    #[test]
    fn a_claim_gets_a_folder_on_its_selected_node_if_a_folder_can_serve_it() {
        let annotated =
            |key: &str, value: Option<&str>| json!({"metadata": {"annotations": {key: value}}});
        // Each case: the claim, its node's hostname label if the node exists, and the plan.
        for (changes, hostname, expected) in [
            (
                json!({}),
                Some("h"),
                "create /var/lib/plimsoll-volumes/pvc-c",
            ),
            (json!({}), None, "reschedule"),
            (json!({}), Some(""), "has no label"),
            (annotated(SELECTED_NODE, None), None, "WaitForFirstConsumer"),
            (
                annotated(STORAGE_PROVISIONER, Some("other")),
                Some("h"),
                "nothing",
            ),
            (
                json!({"metadata": {"deletionTimestamp": NOW}}),
                Some("h"),
                "nothing",
            ),
            (json!({"spec": {"volumeName": "v"}}), Some("h"), "nothing"),
            (
                json!({"spec": {"volumeMode": "Block"}}),
                Some("h"),
                "Block is not",
            ),
            (
                json!({"spec": {"accessModes": ["ReadOnlyMany"]}}),
                Some("h"),
                "access modes",
            ),
            (
                json!({"spec": {"selector": {}}}),
                Some("h"),
                "a selector is not",
            ),
        ] {
            let annotations = json!({STORAGE_PROVISIONER: PROVISIONER, SELECTED_NODE: "n"});
            let node = |name| json!({"metadata": {"labels": {HOSTNAME_LABEL: name}}});
            let inputs = Inputs {
                claim: &claim(with(
                    json!({"metadata": {"annotations": annotations}}),
                    changes,
                )),
                class: Typed::new(&class(json!({}))).ok(),
                selected_node: hostname.map(|name| testing::object(NODES, &node(name))),
                has_volume: false,
            };
            let planned = match plan(&inputs) {
                ProvisionPlan::Nothing => "nothing".into(),
                ProvisionPlan::Refuse(event) => event.message,
                ProvisionPlan::Reschedule(_) => "reschedule".into(),
                ProvisionPlan::Create { volume, .. } => {
                    format!("create {}", volume.spec.host_path.unwrap().path)
                }
            };
            assert!(planned.contains(expected), "{planned} is not {expected}");
        }
    }
}
