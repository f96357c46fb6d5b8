//! Decides whether a pod may run on a node, by the node's labels and taints.

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

use k8s_openapi::api::core::v1::{
    NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, PodSpec, Taint, Toleration,
};

use crate::items;
use crate::label_selector::satisfies;
pub use crate::label_selector::{Labels, Selector};

/// Whether the node with this name and these labels matches both the pod's `nodeSelector` and its
/// required node affinity.
pub fn matches_node(spec: &PodSpec, name: &str, labels: &Labels) -> bool {
    let mut wanted = spec.node_selector.iter().flatten();
    wanted.all(|(key, value)| labels.get(key) == Some(value))
        && required_affinity(spec).is_none_or(|selector| selector_matches(selector, name, labels))
}

fn required_affinity(spec: &PodSpec) -> Option<&NodeSelector> {
    let affinity = spec.affinity.as_ref()?.node_affinity.as_ref()?;
    affinity
        .required_during_scheduling_ignored_during_execution
        .as_ref()
}

/// Whether the node matches any of the selector's terms.
pub fn selector_matches(selector: &NodeSelector, name: &str, labels: &Labels) -> bool {
    let mut terms = selector.node_selector_terms.iter();
    terms.any(|term| term_matches(term, name, labels))
}

/// Whether the node meets all of the term's requirements. An empty term matches no node.
pub fn term_matches(term: &NodeSelectorTerm, name: &str, labels: &Labels) -> bool {
    let expressions = items(&term.match_expressions);
    let fields = items(&term.match_fields);
    if expressions.is_empty() && fields.is_empty() {
        return false;
    }
    let matches_label = |requirement: &NodeSelectorRequirement| {
        let value = labels.get(&requirement.key).map(String::as_str);
        satisfies(value, &requirement.operator, items(&requirement.values))
    };
    let matches_field = |requirement: &NodeSelectorRequirement| {
        let value = (requirement.key == "metadata.name").then_some(name);
        satisfies(value, &requirement.operator, items(&requirement.values))
    };
    expressions.iter().all(matches_label) && fields.iter().all(matches_field)
}

/// Whether any of the tolerations matches the taint.
pub fn tolerates(tolerations: &[Toleration], taint: &Taint) -> bool {
    fn text(field: &Option<String>) -> &str {
        field.as_deref().unwrap_or_default()
    }
    let is_empty_or =
        |field: &Option<String>, wanted: &str| text(field).is_empty() || text(field) == wanted;
    tolerations.iter().any(|toleration| {
        is_empty_or(&toleration.effect, &taint.effect)
            && is_empty_or(&toleration.key, &taint.key)
            && (text(&toleration.operator) == "Exists"
                || text(&toleration.value) == text(&taint.value))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn terms_are_alternatives_and_their_rules_all_hold() {
        let labels = Labels::from([("zone".into(), "a".into()), ("cores".into(), "8".into())]);
        let selects = |terms: Value| {
            let required = json!({
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms},
            });
            matches_node(
                &from_value(json!({"affinity": {"nodeAffinity": required}})).unwrap(),
                "n1",
                &labels,
            )
        };
        let rule =
            |key, operator, value| json!({"key": key, "operator": operator, "values": [value]});
        assert!(selects(
            json!([{"matchExpressions": [rule("zone", "In", "a"), rule("cores", "Gt", "7")]}])
        ));
        assert!(!selects(
            json!([{"matchExpressions": [rule("zone", "In", "a"), rule("cores", "Lt", "8")]}])
        ));
        assert!(selects(
            json!([{}, {"matchFields": [rule("metadata.name", "In", "n1")]}])
        ));
        assert!(selects(
            json!([{"matchExpressions": [rule("absent", "NotIn", "a")]}])
        ));
        assert!(!selects(json!([{}])));
    }

    #[test]
    fn tolerations() {
        let taint = from_value(json!({"key": "k", "value": "v", "effect": "NoExecute"})).unwrap();
        let with = |toleration: Value| tolerates(&[from_value(toleration).unwrap()], &taint);
        assert!(with(json!({"operator": "Exists"})));
        assert!(with(json!({"key": "k", "value": "v"})));
        assert!(!with(json!({"key": "k"})));
        assert!(!with(
            json!({"key": "k", "operator": "Exists", "effect": "NoSchedule"})
        ));
    }
}
