//! Whether a pod may be on a node, by labels and by taints.

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, PodSpec, Taint, Toleration,
};

use crate::items;
pub use crate::label_selector::Selector;

pub type Labels = BTreeMap<String, String>;

/// Whether the pod's node selector and its required node affinity both accept the node.
pub fn matches_node(spec: &PodSpec, name: &str, labels: &Labels) -> bool {
    let required = spec
        .affinity
        .as_ref()
        .and_then(|affinity| affinity.node_affinity.as_ref());
    let required = required.and_then(|node| {
        node.required_during_scheduling_ignored_during_execution
            .as_ref()
    });
    spec.node_selector
        .iter()
        .flatten()
        .all(|(key, value)| labels.get(key) == Some(value))
        && required.is_none_or(|any| selector_matches(any, name, labels))
}

pub fn selector_matches(any: &NodeSelector, name: &str, labels: &Labels) -> bool {
    any.node_selector_terms
        .iter()
        .any(|term| term_matches(term, name, labels))
}

pub fn term_matches(term: &NodeSelectorTerm, name: &str, labels: &Labels) -> bool {
    let (on_labels, on_fields) = (items(&term.match_expressions), items(&term.match_fields));
    let holds =
        |rule: &NodeSelectorRequirement, value| holds(&rule.operator, items(&rule.values), value);
    !(on_labels.is_empty() && on_fields.is_empty())
        && on_labels
            .iter()
            .all(|rule| holds(rule, labels.get(&rule.key).map(String::as_str)))
        && on_fields
            .iter()
            .all(|rule| holds(rule, (rule.key == "metadata.name").then_some(name)))
}

pub(crate) fn holds(operator: &str, values: &[String], value: Option<&str>) -> bool {
    let listed = value.is_some_and(|value| values.iter().any(|listed| listed == value));
    let order = || {
        Some(
            value?
                .parse::<i64>()
                .ok()?
                .cmp(&values.first()?.parse().ok()?),
        )
    };
    match operator {
        "In" => listed,
        "NotIn" => !listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => order().is_some_and(|order| order.is_gt()),
        "Lt" => order().is_some_and(|order| order.is_lt()),
        _ => false,
    }
}

pub fn tolerates(tolerations: &[Toleration], taint: &Taint) -> bool {
    let blank_or = |own: &Option<String>, other: &str| {
        own.as_deref()
            .is_none_or(|own| own.is_empty() || own == other)
    };
    tolerations.iter().any(|toleration| {
        blank_or(&toleration.effect, &taint.effect)
            && blank_or(&toleration.key, &taint.key)
            && (toleration.operator.as_deref() == Some("Exists")
                || toleration.value.as_deref().unwrap_or_default()
                    == taint.value.as_deref().unwrap_or_default())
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
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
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
