//! Which pods and claims a quota applies to. A quota with any scope applies to no other kind.

use k8s_openapi::api::core::v1::{PodAffinityTerm, PodSpec, WeightedPodAffinityTerm};
use plimsoll_model::items;

use crate::cache::PodSummary;
use crate::views::persistent_volume_claim::PersistentVolumeClaim;
use crate::views::resource_quota::{ResourceQuotaSpec, ScopeName, ScopeOperator, ScopeRequirement};

/// A quota's `scopes` and `scopeSelector`, as requirements that must all hold.
pub struct Scopes(Vec<ScopeRequirement>);

impl Scopes {
    pub fn of(spec: &ResourceQuotaSpec) -> Self {
        let plain = spec.scopes.iter().map(|&scope_name| ScopeRequirement {
            scope_name,
            operator: ScopeOperator::Exists,
            values: Vec::new(),
        });
        let selected = spec
            .scope_selector
            .iter()
            .flat_map(|it| &it.match_expressions);
        Self(plain.chain(selected.cloned()).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn include_pod(&self, pod: &PodSummary) -> bool {
        self.0.iter().all(|scope| match scope.scope_name {
            ScopeName::Terminating => pod.spec.active_deadline_seconds.is_some(),
            ScopeName::NotTerminating => pod.spec.active_deadline_seconds.is_none(),
            ScopeName::BestEffort => pod.is_best_effort,
            ScopeName::NotBestEffort => !pod.is_best_effort,
            ScopeName::PriorityClass => selects(
                scope,
                pod.spec.priority_class_name.as_deref().unwrap_or_default(),
            ),
            ScopeName::CrossNamespacePodAffinity => has_cross_namespace_affinity(&pod.spec),
            ScopeName::VolumeAttributesClass | ScopeName::Unknown => false,
        })
    }

    /// A claim that is moving from one attributes class to another counts under both.
    pub fn include_claim(&self, claim: &PersistentVolumeClaim) -> bool {
        let classes = attributes_classes(claim);
        let has_none = classes.iter().all(|class| class.is_empty());
        self.0.iter().all(|scope| {
            let mut classes = classes.iter().filter(|class| has_none || !class.is_empty());
            scope.scope_name == ScopeName::VolumeAttributesClass
                && classes.any(|class| selects(scope, class))
        })
    }
}

/// The attributes classes that the claim asks for, has, and is getting. Each may be empty.
pub fn attributes_classes(claim: &PersistentVolumeClaim) -> [&str; 3] {
    let modifying = claim.status.modify_volume_status.as_ref();
    [
        claim.spec.volume_attributes_class_name.as_deref(),
        claim.status.current_volume_attributes_class_name.as_deref(),
        modifying.map(|it| it.target_volume_attributes_class_name.as_str()),
    ]
    .map(Option::unwrap_or_default)
}

/// `class` is empty for an object that has none.
fn selects(scope: &ScopeRequirement, class: &str) -> bool {
    let is_listed = !class.is_empty() && scope.values.iter().any(|value| value == class);
    match scope.operator {
        ScopeOperator::In => is_listed,
        ScopeOperator::NotIn => !is_listed,
        ScopeOperator::DoesNotExist => class.is_empty(),
        ScopeOperator::Exists => !class.is_empty(),
    }
}

fn has_cross_namespace_affinity(spec: &PodSpec) -> bool {
    let Some(affinity) = &spec.affinity else {
        return false;
    };
    let by_affinity = affinity.pod_affinity.as_ref().is_some_and(|it| {
        crosses_namespaces(
            items(&it.required_during_scheduling_ignored_during_execution),
            items(&it.preferred_during_scheduling_ignored_during_execution),
        )
    });
    let by_anti_affinity = affinity.pod_anti_affinity.as_ref().is_some_and(|it| {
        crosses_namespaces(
            items(&it.required_during_scheduling_ignored_during_execution),
            items(&it.preferred_during_scheduling_ignored_during_execution),
        )
    });
    by_affinity || by_anti_affinity
}

fn crosses_namespaces(required: &[PodAffinityTerm], preferred: &[WeightedPodAffinityTerm]) -> bool {
    let mut terms = required
        .iter()
        .chain(preferred.iter().map(|it| &it.pod_affinity_term));
    terms.any(|term| term.namespace_selector.is_some() || !items(&term.namespaces).is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::view;

    #[test]
    fn a_claim_is_in_the_scope_of_each_class_that_it_has_or_is_getting() {
        let moving = json!({
            "spec": {"volumeAttributesClassName": "gold"},
            "status": {"currentVolumeAttributesClassName": "tin"},
        });
        for (operator, class, claim, is_included) in [
            ("In", "gold", &moving, true),
            ("In", "tin", &moving, true),
            ("In", "lead", &moving, false),
            ("DoesNotExist", "", &moving, false),
            ("NotIn", "gold", &json!({}), true),
        ] {
            let rule = json!({
                "scopeName": "VolumeAttributesClass",
                "operator": operator,
                "values": [class],
            });
            let scopes = Scopes::of(&view(
                &json!({"scopeSelector": {"matchExpressions": [rule]}}),
            ));
            assert_eq!(scopes.include_claim(&view(claim)), is_included, "{rule}");
        }
    }
}
