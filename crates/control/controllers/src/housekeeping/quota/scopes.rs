//! Which pods and claims a quota is about. A quota with any scope is about no other kind.

use k8s_openapi::api::core::v1::{PodAffinityTerm, PodSpec};
use plimsoll_model::items;

use crate::engine::{Json, Pod, Value};

/// Rules that must all hold.
pub struct Scopes<'a>(Vec<Scope<'a>>);

struct Scope<'a> {
    name: &'a str,
    operator: &'a str,
    values: &'a [Value],
}

impl<'a> Scopes<'a> {
    pub fn of(spec: &'a Value) -> Self {
        let plain = spec["scopes"].items().iter().map(|name| Scope {
            name: name.text(),
            operator: "Exists",
            values: &[],
        });
        let selected = spec["scopeSelector"]["matchExpressions"]
            .items()
            .iter()
            .map(|rule| Scope {
                name: rule["scopeName"].text(),
                operator: rule["operator"].text(),
                values: rule["values"].items(),
            });
        Self(plain.chain(selected).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn include_pod(&self, pod: &Pod) -> bool {
        self.0.iter().all(|scope| match scope.name {
            "Terminating" => pod.shape.active_deadline_seconds.is_some(),
            "NotTerminating" => pod.shape.active_deadline_seconds.is_none(),
            "BestEffort" => pod.is_best_effort,
            "NotBestEffort" => !pod.is_best_effort,
            "PriorityClass" => {
                scope.selects(pod.shape.priority_class_name.as_deref().unwrap_or_default())
            }
            "CrossNamespacePodAffinity" => affinity_terms(&pod.shape).any(|term| {
                term.namespace_selector.is_some() || !items(&term.namespaces).is_empty()
            }),
            _ => false,
        })
    }

    /// A claim that is moving from one attributes class to another counts under both.
    pub fn include_claim(&self, claim: &Value) -> bool {
        let classes = attributes_classes(claim);
        let has_none = classes.iter().all(|class| class.is_empty());
        self.0.iter().all(|scope| {
            scope.name == "VolumeAttributesClass"
                && classes
                    .iter()
                    .any(|class| (has_none || !class.is_empty()) && scope.selects(class))
        })
    }
}

/// The one that the claim asks for, has, and is getting. Each may be empty.
pub fn attributes_classes(claim: &Value) -> [&str; 3] {
    [
        claim["spec"]["volumeAttributesClassName"].text(),
        claim["status"]["currentVolumeAttributesClassName"].text(),
        claim["status"]["modifyVolumeStatus"]["targetVolumeAttributesClassName"].text(),
    ]
}

impl Scope<'_> {
    /// `class` is empty for none.
    fn selects(&self, class: &str) -> bool {
        let is_listed = !class.is_empty() && self.values.iter().any(|value| value == class);
        match self.operator {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "DoesNotExist" => class.is_empty(),
            _ => !class.is_empty(),
        }
    }
}

fn affinity_terms(spec: &PodSpec) -> impl Iterator<Item = &PodAffinityTerm> {
    let near = spec
        .affinity
        .iter()
        .flat_map(|it| &it.pod_affinity)
        .map(|it| {
            (
                &it.required_during_scheduling_ignored_during_execution,
                &it.preferred_during_scheduling_ignored_during_execution,
            )
        });
    let far = spec
        .affinity
        .iter()
        .flat_map(|it| &it.pod_anti_affinity)
        .map(|it| {
            (
                &it.required_during_scheduling_ignored_during_execution,
                &it.preferred_during_scheduling_ignored_during_execution,
            )
        });
    near.chain(far).flat_map(|(required, preferred)| {
        items(required)
            .iter()
            .chain(items(preferred).iter().map(|it| &it.pod_affinity_term))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::json;

    #[test]
    fn a_claim_is_in_the_scope_of_each_class_that_it_has_or_is_getting() {
        let includes = |operator: &str, value: &str, claim: &Value| {
            let rule = json!({"scopeName": "VolumeAttributesClass", "operator": operator, "values": [value]});
            Scopes::of(&json!({"scopeSelector": {"matchExpressions": [rule]}})).include_claim(claim)
        };
        let moving = json!({"spec": {"volumeAttributesClassName": "gold"}, "status": {"currentVolumeAttributesClassName": "tin"}});
        assert_eq!(
            ["gold", "tin", "lead"].map(|class| includes("In", class, &moving)),
            [true, true, false]
        );
        assert!(!includes("DoesNotExist", "", &moving) && includes("NotIn", "gold", &json!({})));
    }
}
