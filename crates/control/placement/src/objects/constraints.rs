//! The fields of a pod that matter only until it is bound.

use k8s_openapi::api::core::v1::{PodSpec, Taint};
use plimsoll_model::items;
use plimsoll_model::selectors::tolerates;

use super::{ImageId, Node};

/// A pending pod's scheduler name, gates, node selector and affinity, tolerations, spread
/// constraints and images.
#[derive(Debug)]
pub struct SchedulingConstraints {
    /// The pod's spec, with no fields but those that choose a node.
    pub(crate) spec: PodSpec,
    pub(crate) images: Vec<ImageId>,
    /// If the pod's affinity allows only nodes that it names, as a DaemonSet's does, their names.
    pub(crate) node_names: Option<Vec<String>>,
    /// A field that the pod sets, and whose rules we lack. Such a pod gets no node.
    pub(crate) unsupported_field: Option<String>,
}

impl SchedulingConstraints {
    pub(super) fn new(
        (spec, images, unsupported_field): (PodSpec, Vec<String>, Option<String>),
    ) -> Self {
        Self {
            node_names: required_node_names(&spec),
            images: images.iter().map(|image| image_id(image)).collect(),
            unsupported_field,
            spec,
        }
    }

    pub fn scheduler_name(&self) -> &str {
        let name = self.spec.scheduler_name.as_deref();
        name.unwrap_or("default-scheduler")
    }

    /// Whether the pod has scheduling gates, and so must not be scheduled yet.
    pub fn is_gated(&self) -> bool {
        !items(&self.spec.scheduling_gates).is_empty()
    }

    pub(crate) fn tolerates(&self, taint: &Taint) -> bool {
        tolerates(items(&self.spec.tolerations), taint)
    }

    /// The first taint that keeps the pod off this node.
    pub fn untolerated_taint<'a>(&self, node: &'a Node) -> Option<&'a Taint> {
        let mut taints = node.taints.iter();
        taints.find(|taint| taint.effect != "PreferNoSchedule" && !self.tolerates(taint))
    }
}

/// Nodes list their images with a tag, so a name without one gets the default tag.
fn image_id(name: &str) -> ImageId {
    let last_part = name.rsplit('/').next().unwrap_or(name);
    if last_part.contains(':') {
        ImageId::of(name)
    } else {
        ImageId::of(&format!("{name}:latest"))
    }
}

/// Returns `None` unless every term of the required node affinity selects nodes by name.
fn required_node_names(spec: &PodSpec) -> Option<Vec<String>> {
    let affinity = spec.affinity.as_ref()?.node_affinity.as_ref()?;
    let required = &affinity.required_during_scheduling_ignored_during_execution;
    let mut names = Vec::new();
    for term in &required.as_ref()?.node_selector_terms {
        let by_name = items(&term.match_fields)
            .iter()
            .find(|rule| rule.key == "metadata.name" && rule.operator == "In")?;
        names.extend_from_slice(items(&by_name.values));
    }
    names.sort();
    names.dedup();
    Some(names)
}
