//! The labels and annotations that the agent keeps on its Node.

use k8s_openapi::api::core::v1::Node;
use plimsoll_node_config::NodeSettings;
use plimsoll_profile::ProfileReport;
use plimsoll_topology::NodeAllocations;
use serde_json::{Map, Value, json};

use super::facts::own_labels;

/// A merge patch, if the Node differs. `report` is `None` until we know what to say of a profile.
pub fn patch(
    node: &Node,
    settings: &NodeSettings,
    ledger: &NodeAllocations,
    report: Option<Option<&ProfileReport>>,
) -> Option<Value> {
    let mut labels = own_labels(settings);
    labels.retain(|key, value| {
        !settings.node_labels.contains_key(key)
            && node.metadata.labels.as_ref().and_then(|all| all.get(key)) != Some(value)
    });
    let pinning = (
        NodeAllocations::ANNOTATION,
        ledger.is_active().then(|| ledger.to_annotation()),
    );
    let profile = report.map(|report| {
        (
            ProfileReport::ANNOTATION,
            report.map(|report| json!(report).to_string()),
        )
    });
    let changed = profile
        .into_iter()
        .chain([pinning])
        .filter(|(key, text)| annotation(node, key) != text.as_ref());
    let annotations: Map<_, _> = changed
        .map(|(key, text)| (key.into(), json!(text)))
        .collect();
    (!labels.is_empty() || !annotations.is_empty())
        .then(|| json!({"metadata": {"labels": labels, "annotations": annotations}}))
}

/// What to tell of a policy or of CPUs that differ from those that the Node shows.
pub fn news(node: &Node, ledger: &NodeAllocations) -> Option<String> {
    let shown = annotation(node, NodeAllocations::ANNOTATION)
        .and_then(|text| serde_json::from_slice::<NodeAllocations>(text.as_bytes()).ok());
    let describe =
        |ledger: &NodeAllocations| match ledger.policy.static_cpus || ledger.policy.static_memory {
            true => format!("{}, on the CPUs {}", ledger.policy, ledger.machine.cpus()),
            false => "no pinning".into(),
        };
    let (before, now) = (describe(&shown.unwrap_or_default()), describe(ledger));
    (before != now).then(|| {
        format!(
            "Now: {now}. Before: {before}. Containers keep the CPUs that still fit, and the \
             others move."
        )
    })
}

fn annotation<'a>(node: &'a Node, key: &str) -> Option<&'a String> {
    node.metadata.annotations.as_ref()?.get(key)
}
