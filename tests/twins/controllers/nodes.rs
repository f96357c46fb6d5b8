//! The nodes, which exist only as objects, and the choice of a node for each pod.

use std::hash::{DefaultHasher, Hash, Hasher};

use plimsoll_harness::*;

use crate::view::{Entry, View};

/// The node of all histories that have none of their own. It is always healthy, so the manager
/// never takes the whole cluster for lost.
pub const SHARED: &str = "shared";
pub const ZONE: &str = "topology.kubernetes.io/zone";

pub fn manifest(name: &str, zone: &str) -> Value {
    object("Node", name)
        .metadata(json!({"labels": {ZONE: zone}}))
        .with(json!({"status": status("True", None)}))
}

/// A status with this value of `Ready`, and with one other condition `True` if it is named.
pub fn status(ready: &str, trouble: Option<&str>) -> Value {
    let others = [
        "MemoryPressure",
        "DiskPressure",
        "PIDPressure",
        "NetworkUnavailable",
    ];
    let others = others.map(|it| (it, if Some(it) == trouble { "True" } else { "False" }));
    let all = [("Ready", ready)].into_iter().chain(others);
    let conditions: Vec<_> = all
        .map(|(kind, status)| json!({"type": kind, "status": status, "reason": "Reported"}))
        .collect();
    json!({"conditions": conditions})
}

/// The node that a pod is to be bound to, if it can have one.
///
/// All pods of one owner get the same node, and no tainted node gets any. Which of otherwise equal
/// pods a scale-down takes is [ours to choose](plimsoll_twins::intended::controllers::SCALE_DOWN_ORDER).
pub fn choose(view: &View, pod: &Entry) -> Option<String> {
    let spec = &pod.object.json["spec"];
    let affinity = &spec["affinity"]["nodeAffinity"];
    let term = &affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"][0];
    if let Some(name) = term["matchFields"][0]["values"][0].as_str() {
        let node = view.objects.get("Node", name)?;
        return node.is("Ready").then(|| name.to_owned());
    }
    let mut hasher = DefaultHasher::new();
    pod.normal.name().hash(&mut hasher);
    let number = hasher.finish() as usize % 3;
    let own = format!("{}-{}", view.namespace, ["a", "b", "c"][number]);
    match view.objects.get("Node", &own) {
        Some(node) => node["spec"]["taints"].items().is_empty().then_some(own),
        None if view.of_kind("Node").next().is_some() => None,
        None => Some(SHARED.into()),
    }
}
