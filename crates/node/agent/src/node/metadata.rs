//! The labels and annotations that the agent keeps on its Node.

use k8s_openapi::api::core::v1::Node;
use plimsoll_node_config::NodeSettings;
use plimsoll_profile::ProfileReport;
use plimsoll_topology::NodeAllocations;
use serde_json::{Map, Value, json};

use super::local::initial_labels;

/// What the Node is to say about its PerformanceProfile.
#[derive(Clone, Default, PartialEq)]
pub enum ProfileState {
    /// The profiles haven't been read yet, so the annotation stays as it is.
    #[default]
    Unknown,
    /// No profile selects the node.
    NoProfile,
    Selected(ProfileReport),
}

/// A merge patch for the Node, or `None` if it needs none.
pub fn patch(
    node: &Node,
    settings: &NodeSettings,
    allocations: &NodeAllocations,
    profile: &ProfileState,
) -> Option<Value> {
    // The well-known labels are kept right. Those of `--node-labels` are set only at registration.
    let mut labels = initial_labels(settings);
    labels.retain(|key, value| {
        let current = node.metadata.labels.as_ref().and_then(|all| all.get(key));
        !settings.node_labels.contains_key(key) && current != Some(value)
    });

    let mut annotations = Map::new();
    let mut set = |key: &str, value: Option<String>| {
        if annotation(node, key) != value.as_ref() {
            annotations.insert(key.into(), json!(value));
        }
    };
    match profile {
        ProfileState::Unknown => {}
        ProfileState::NoProfile => set(ProfileReport::ANNOTATION, None),
        ProfileState::Selected(report) => {
            set(ProfileReport::ANNOTATION, Some(json!(report).to_string()))
        }
    }
    set(
        NodeAllocations::ANNOTATION,
        allocations.is_active().then(|| allocations.to_annotation()),
    );

    (!labels.is_empty() || !annotations.is_empty())
        .then(|| json!({"metadata": {"labels": labels, "annotations": annotations}}))
}

/// The message of a `PinningChanged` event, if the policy or the CPUs differ from those that the
/// Node shows.
pub fn pinning_change(node: &Node, allocations: &NodeAllocations) -> Option<String> {
    let shown = annotation(node, NodeAllocations::ANNOTATION)
        .and_then(|text| serde_json::from_slice::<NodeAllocations>(text.as_bytes()).ok());
    let before = describe_pinning(&shown.unwrap_or_default());
    let now = describe_pinning(allocations);
    (before != now).then(|| {
        format!(
            "Now: {now}. Before: {before}. Containers keep the CPUs that still fit, and the \
             others move."
        )
    })
}

fn describe_pinning(
    NodeAllocations {
        policy, machine, ..
    }: &NodeAllocations,
) -> String {
    if policy.static_cpus || policy.static_memory {
        format!("{policy}, on the CPUs {}", machine.cpus())
    } else {
        "no pinning".into()
    }
}

fn annotation<'a>(node: &'a Node, key: &str) -> Option<&'a String> {
    node.metadata.annotations.as_ref()?.get(key)
}
