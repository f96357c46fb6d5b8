//! Recognises the partings that are about dependents and aggregated roles.

use super::*;

/// Whether we have collected a role that upstream still has, though all its owners are roles that
/// are gone.
pub fn is_overdue(role: &Value, [ours, upstream]: &[View; 2]) -> bool {
    let owners = role["metadata"]["ownerReferences"].items();
    let is_gone = |owner: &Value| {
        owner["kind"] == "ClusterRole"
            && owner["apiVersion"] == "rbac.authorization.k8s.io/v1"
            && !upstream.objects.by_uid.contains_key(owner["uid"].text())
    };
    let is_collected = ours
        .objects
        .get("ClusterRole", role.name())
        .is_none_or(is_deleted);
    !owners.is_empty() && owners.iter().all(is_gone) && !is_deleted(role) && is_collected
}

/// Whether the last step gave an object an owner that is being deleted in the foreground, and upstream
/// has left that object as it is.
pub fn has_a_new_dependent_of_a_deleted_owner([_, upstream]: &[View; 2], played: &[Step]) -> bool {
    let Some(Step::Create(body) | Step::Patch(_, _, body)) = last_step(played) else {
        return false;
    };
    body["metadata"]["ownerReferences"]
        .items()
        .iter()
        .any(|reference| {
            let name = reference["name"].text().replace(NS, &upstream.namespace);
            let owner = upstream.objects.get(reference["kind"].text(), &name);
            owner.is_some_and(|owner| {
                let finalizers = owner["metadata"]["finalizers"].items();
                is_deleted(owner) && finalizers.contains(&json!("foregroundDeletion"))
            })
        })
}

pub fn keeps_stale_rules(ours: &View, upstream: &View) -> bool {
    pairs(ours, upstream, "ClusterRole").any(|(role, theirs)| {
        let selectors = role["aggregationRule"]["clusterRoleSelectors"].items();
        let is_selected = |other: &Value| {
            let label = &other["metadata"]["labels"]["into"];
            selectors
                .iter()
                .any(|it| it["matchLabels"]["into"] == *label)
        };
        let mut others = ours.objects.of_kind("ClusterRole");
        let selects_rules = others.any(|it| is_selected(it) && !it["rules"].is_null());
        !selectors.is_empty() && !selects_rules && !theirs["rules"].is_null()
    })
}
