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
            && tolerates_value(
                text(&toleration.operator),
                text(&toleration.value),
                text(&taint.value),
            )
    })
}

/// `Lt` and `Gt` hold for a taint whose value is below or above the toleration's. Both values must
/// be plain integers, without a plus or leading zeros.
fn tolerates_value(operator: &str, tolerated: &str, taints: &str) -> bool {
    let number = |text: &str| text.parse().ok().filter(|it: &i64| it.to_string() == text);
    let numbers = || number(taints).zip(number(tolerated));
    match operator {
        "Exists" => true,
        "" | "Equal" => taints == tolerated,
        "Lt" => numbers().is_some_and(|(value, limit)| value < limit),
        "Gt" => numbers().is_some_and(|(value, limit)| value > limit),
        _ => false,
    }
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
    fn a_toleration_can_compare_plain_integers() {
        for (value, operator, limit, expected) in [
            ("1000", "Gt", "950", true),
            ("950", "Gt", "950", false),
            ("950", "Lt", "950", false),
            ("0", "Lt", "-1", false),
            ("9", "Lt", "10", true),
            ("09", "Lt", "10", false),
            ("high", "Gt", "1", false),
            ("1", "Newer", "1", false),
        ] {
            let taint = json!({"key": "k", "value": value, "effect": "NoSchedule"});
            let toleration = json!({"key": "k", "operator": operator, "value": limit});
            let holds = tolerates(
                &[from_value(toleration).unwrap()],
                &from_value(taint).unwrap(),
            );
            assert_eq!(holds, expected, "{value} {operator} {limit}");
        }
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
