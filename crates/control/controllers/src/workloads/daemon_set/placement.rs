//! Which nodes a DaemonSet's pods may run on, and the fields of a pod that put it there.

use k8s_openapi::api::core::v1::{
    NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, Taint, Toleration,
};
use plimsoll_model::selectors::{selector_matches, tolerates};

use crate::cache::Object;
use crate::views::node::{NO_EXECUTE, NO_SCHEDULE};
use crate::views::node_taints::NodeTaints;
use crate::views::pod_template::PodSpec;

/// The taints under `node.kubernetes.io/` that every daemon tolerates, since it may be what cures
/// their cause.
const TOLERATED: [(&str, &str); 6] = [
    ("not-ready", NO_EXECUTE),
    ("unreachable", NO_EXECUTE),
    ("disk-pressure", NO_SCHEDULE),
    ("memory-pressure", NO_SCHEDULE),
    ("pid-pressure", NO_SCHEDULE),
    ("unschedulable", NO_SCHEDULE),
];
const TOLERATED_ON_HOST_NETWORK: (&str, &str) = ("network-unavailable", NO_SCHEDULE);

/// What a node means for a DaemonSet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Eligibility {
    ShouldRun,
    /// A `NoSchedule` taint keeps new pods away, and lets a running one stay.
    MayKeepRunning,
    MustNotRun,
}

pub fn taints(node: &Object) -> Vec<Taint> {
    node.view::<NodeTaints>().unwrap_or_default().untimed()
}

pub fn eligibility(spec: &PodSpec, node: &Object) -> Eligibility {
    let has_label = |(key, value): (&String, &String)| node.labels.get(key) == Some(value);
    let affinity = spec.affinity.node_affinity.required.as_ref();
    let is_selected = (spec.node_name.is_empty() || spec.node_name == node.name())
        && spec.node_selector.iter().all(has_label)
        && affinity.is_none_or(|affinity| selector_matches(affinity, node.name(), &node.labels));
    if !is_selected {
        return Eligibility::MustNotRun;
    }
    let mut untolerated = taints(node);
    untolerated.retain(|taint| !tolerates(&spec.tolerations, taint));
    let has_effect = |effect: &str| untolerated.iter().any(|taint| taint.effect == effect);
    if has_effect(NO_EXECUTE) {
        Eligibility::MustNotRun
    } else if has_effect(NO_SCHEDULE) {
        Eligibility::MayKeepRunning
    } else {
        Eligibility::ShouldRun
    }
}

/// Adds the tolerations that every daemon has. Each replaces one of the template's own for the same
/// taint, which may have a time limit.
pub fn add_tolerations(spec: &mut PodSpec) {
    let for_host_network = spec.host_network.then_some(TOLERATED_ON_HOST_NETWORK);
    for (name, effect) in TOLERATED.into_iter().chain(for_host_network) {
        let new = Toleration {
            key: Some(format!("node.kubernetes.io/{name}")),
            operator: Some("Exists".into()),
            effect: Some(effect.into()),
            ..Toleration::default()
        };
        let is_same = |old: &&mut Toleration| {
            old.key == new.key && old.effect == new.effect && old.operator == new.operator
        };
        let mut is_missing = true;
        for old in spec.tolerations.iter_mut().filter(is_same) {
            *old = new.clone();
            is_missing = false;
        }
        if is_missing {
            spec.tolerations.push(new);
        }
    }
}

/// Replaces the pod's required node affinity, so that the scheduler can choose only this node.
pub fn pin_to_node(spec: &mut PodSpec, node: &str) {
    let by_name = NodeSelectorRequirement {
        key: "metadata.name".into(),
        operator: "In".into(),
        values: Some(vec![node.into()]),
    };
    spec.affinity.node_affinity.required = Some(NodeSelector {
        node_selector_terms: vec![NodeSelectorTerm {
            match_fields: Some(vec![by_name]),
            match_expressions: None,
        }],
    });
}
