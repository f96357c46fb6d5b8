//! Decides on a StatefulSet's PersistentVolumeClaims.
//!
//! This controller never deletes a claim. It only gives the claim the owner that the retention
//! policy calls for, and the garbage collector deletes the claim when that owner is gone.

use std::collections::HashSet;
use std::rc::Rc;

use plimsoll_model::PodPhase;

use crate::cache::resource::PODS;
use crate::cache::{Key, Object, Typed, Update};
use crate::error::{Error, Result};
use crate::views::persistent_volume_claim::{NewClaim, PersistentVolumeClaim};
use crate::views::pod_template::{PersistentVolumeClaimVolumeSource, Pod, Volume};
use crate::views::stateful_set::{ClaimRetention, ClaimRetentionPolicy, StatefulSet};
use crate::views::{ObjectMeta, OwnerReference};

#[derive(Debug, thiserror::Error)]
enum ClaimError {
    #[error("the claim {0} of an earlier pod is still being deleted")]
    Stale(Key),
}

#[derive(Debug)]
pub enum ClaimEdit {
    Create(NewClaim),
    SetOwners(Box<Update<PersistentVolumeClaim>>),
}

/// What a pod is to its set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Replica,
    /// A replica that has ended, follows a missing one, or that an ordered set hasn't got past. As
    /// under upstream, its claims get no new owner. They do lose one that the policy doesn't call for.
    HeldUp,
    /// The set has been scaled down past its ordinal.
    Condemned,
}

/// The name of a pod's claim from this template.
pub fn name(template: &NewClaim, pod: &str) -> String {
    format!("{}-{pod}", template.metadata.name)
}

/// Gives a new pod its claims as volumes, in place of any volumes of the same names.
pub fn add_volumes(pod: &mut Pod, templates: &[NewClaim]) {
    let mut names = HashSet::new();
    let mut claims = Vec::new();
    for template in templates {
        if names.insert(&template.metadata.name) {
            let claim_name = name(template, &pod.metadata.name);
            claims.push(Volume {
                name: template.metadata.name.clone(),
                persistent_volume_claim: Some(PersistentVolumeClaimVolumeSource { claim_name }),
            });
        }
    }
    let volumes = &mut pod.spec.volumes;
    volumes.retain(|volume| !names.contains(&volume.name));
    volumes.extend(claims.into_iter().map(Into::into));
}

/// The claim to create before a pod is, unless it exists. It fails while the `existing` claim is
/// about to go with an earlier pod of that name.
pub fn for_new_pod(
    set: &Typed<StatefulSet>,
    template: &NewClaim,
    pod: &str,
    existing: Option<&Object>,
) -> Result<Option<NewClaim>> {
    let Some(claim) = existing else {
        return Ok(Some(new_claim(set, template, pod)));
    };
    let is_earlier_pod = |owner: &OwnerReference| owner.kind == PODS.kind && owner.name == pod;
    if claim.is_being_deleted() || claim.owner_references.iter().any(is_earlier_pod) {
        return Err(Error::controller(ClaimError::Stale(claim.key.clone())));
    }
    Ok(None)
}

/// Gives a pod's claim the right owner, or creates the claim if the pod is waiting for it.
pub fn for_existing_pod(
    set: &Typed<StatefulSet>,
    template: &NewClaim,
    pod: &Object,
    role: Role,
    existing: Option<&Rc<Object>>,
) -> Result<Option<ClaimEdit>> {
    let Some(claim) = existing else {
        let is_waiting =
            role == Role::Replica && pod.is_active() && pod.pod().phase == PodPhase::Pending;
        return Ok(is_waiting.then(|| ClaimEdit::Create(new_claim(set, template, pod.name()))));
    };
    let policy = &set.spec.claim_retention_policy;
    let current = &claim.owner_references;
    let Some(owners) = new_owners(policy, current, &set.object, pod, role) else {
        return Ok(None);
    };
    let claim = Typed::<PersistentVolumeClaim>::new(claim)?;
    let update = claim.edit(|claim| claim.metadata.owner_references = owners);
    Ok(update.map(Box::new).map(ClaimEdit::SetOwners))
}

/// Frees the claims that would still go with a set whose policy is now to retain them. That covers
/// those without a pod too. `owned` are the claims that the set controls.
pub fn retain(
    set: &Typed<StatefulSet>,
    owned: &[Rc<Object>],
) -> Result<Vec<Update<PersistentVolumeClaim>>> {
    if set.spec.claim_retention_policy.when_deleted == ClaimRetention::Delete {
        return Ok(Vec::new());
    }
    let templates = set.spec.volume_claim_templates.iter();
    let stems: HashSet<_> = templates.map(|it| name(it, set.object.name())).collect();
    let is_from_template = |claim: &&Rc<Object>| {
        let (stem, ordinal) = claim.name().rsplit_once('-').unwrap_or_default();
        stems.contains(stem) && ordinal.parse::<u32>().is_ok()
    };
    let mut updates = Vec::new();
    for claim in owned.iter().filter(is_from_template) {
        updates.extend(Typed::<PersistentVolumeClaim>::new(claim)?.edit(|claim| {
            let owners = &mut claim.metadata.owner_references;
            owners.retain(|owner| owner.uid != set.object.uid.as_str());
        }));
    }
    Ok(updates)
}

/// A claim's owners, if they must change.
fn new_owners(
    policy: &ClaimRetentionPolicy,
    current: &[OwnerReference],
    set: &Object,
    pod: &Object,
    role: Role,
) -> Option<Vec<OwnerReference>> {
    let (ours, others): (Vec<_>, Vec<_>) = current
        .iter()
        .partition(|owner| owner.uid == set.uid.as_str() || owner.uid == pod.uid.as_str());
    // The policy of an earlier set or pod of the same name still holds for this claim.
    let is_named = |object: &Object| {
        let mut others = others.iter();
        others.any(|owner| owner.kind == object.resource.kind && owner.name == object.name())
    };
    if is_named(set) || is_named(pod) {
        return None;
    }
    let wanted = if others.iter().any(|owner| owner.controller) {
        None
    } else if role == Role::Condemned && policy.when_scaled == ClaimRetention::Delete {
        Some(pod)
    } else {
        (policy.when_deleted == ClaimRetention::Delete).then_some(set)
    };
    let is_owner = |it: &&Object| ours.iter().any(|owner| owner.uid == it.uid.as_str());
    let wanted = wanted.filter(|it| role != Role::HeldUp || is_owner(it));
    let is_settled = match (ours.as_slice(), wanted) {
        ([], None) => true,
        ([only], Some(wanted)) => only.controller && only.uid == wanted.uid.as_str(),
        _ => false,
    };
    if is_settled {
        return None;
    }
    let wanted = wanted.map(Object::controller_reference);
    Some(others.into_iter().cloned().chain(wanted).collect())
}

fn new_claim(set: &Typed<StatefulSet>, template: &NewClaim, pod: &str) -> NewClaim {
    // An owner in the template is copied too, and keeps the claim for as long as it lasts.
    let mut metadata = ObjectMeta {
        name: name(template, pod),
        generate_name: String::new(),
        ..template.metadata.clone()
    };
    let selector = &set.spec.selector;
    metadata.labels.extend(selector.match_labels.clone());
    let owners = &mut metadata.owner_references;
    let goes_with_set = set.spec.claim_retention_policy.when_deleted == ClaimRetention::Delete;
    if goes_with_set && !owners.iter().any(|owner| owner.controller) {
        owners.push(set.object.controller_reference());
    }
    NewClaim {
        metadata,
        spec: template.spec.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::Role::{Condemned, HeldUp, Replica};
    use super::*;
    use crate::cache::resource::{PERSISTENT_VOLUME_CLAIMS, STATEFUL_SETS};
    use crate::testing::{self, NOW, with};
    use crate::workloads::fixtures::pod;

    /// Its policy is given as `whenScaled` and `whenDeleted`.
    fn set(policy: [&str; 2]) -> Typed<StatefulSet> {
        let policy = json!({"whenScaled": policy[0], "whenDeleted": policy[1]});
        let spec = json!({
            "selector": {"matchLabels": {"app": "db"}},
            "persistentVolumeClaimRetentionPolicy": policy,
            "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
        });
        let whole = json!({"metadata": {"name": "db", "uid": "set"}, "spec": spec});
        testing::typed(STATEFUL_SETS, &whole)
    }

    fn template() -> NewClaim {
        let metadata = json!({"name": "data", "labels": {"app": "other", "tier": "fast"}});
        testing::view(&json!({"metadata": metadata, "spec": {"future": 1}}))
    }

    /// Its owners are given by kind, name and UID. All but a Backup are controllers.
    fn claim(owners: &[[&str; 3]], metadata: Value) -> Rc<Object> {
        let owner = |[kind, name, uid]: &[&str; 3]| {
            let controller = *kind != "Backup";
            json!({"kind": kind, "name": name, "uid": uid, "controller": controller})
        };
        let owners: Vec<_> = owners.iter().map(owner).collect();
        let metadata = with(json!({"ownerReferences": owners}), metadata);
        testing::object(PERSISTENT_VOLUME_CLAIMS, &json!({"metadata": metadata}))
    }

    /// The UIDs of the claim's new owners.
    fn owners(policy: [&str; 2], current: &[[&str; 3]], role: Role) -> Option<String> {
        let pod = pod("db-0", json!({"metadata": {"uid": "pod"}}));
        let claim = claim(current, json!({}));
        let edit = for_existing_pod(&set(policy), &template(), &pod, role, Some(&claim));
        let ClaimEdit::SetOwners(update) = edit.unwrap()? else {
            panic!("the claim exists");
        };
        let owners = update.wanted.metadata.owner_references.into_iter();
        Some(owners.map(|it| it.uid).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn each_claim_takes_the_place_of_the_volume_of_its_name() {
        let names = (0..10_000).map(|number| format!("v{number}"));
        let named = |name| NewClaim {
            metadata: ObjectMeta::named(name),
            ..NewClaim::default()
        };
        let templates: Vec<_> = names.clone().chain(names).map(named).collect();
        let own = json!({"name": "own", "future": 1});
        let mut pod: Pod = testing::view(&json!({
            "metadata": {"name": "db-0"},
            "spec": {"volumes": [{"name": "v0", "emptyDir": {}}, own]},
        }));
        add_volumes(&mut pod, &templates);
        let pod = json!(pod);
        let volumes = pod["spec"]["volumes"].as_array().unwrap();
        let first = json!({"name": "v0", "persistentVolumeClaim": {"claimName": "v0-db-0"}});
        assert_eq!(volumes.len(), 10_001);
        assert_eq!(volumes[..2], [own, first]);
    }

    #[test]
    fn the_policy_chooses_the_owner() {
        let set = ["StatefulSet", "db", "set"];
        let pod = ["Pod", "db-0", "pod"];
        let backup = ["Backup", "nightly", "backup"];
        for (policy, current, role, expected) in [
            (
                ["Delete", "Delete"],
                vec![backup],
                Replica,
                Some("backup set"),
            ),
            (["Delete", "Delete"], vec![set], Condemned, Some("pod")),
            (["Retain", "Retain"], vec![set], Condemned, Some("")),
            (["Retain", "Delete"], vec![set, backup], Condemned, None),
            (["Delete", "Delete"], vec![], HeldUp, None),
            (["Delete", "Delete"], vec![set], HeldUp, None),
            (["Delete", "Delete"], vec![pod], HeldUp, Some("")),
            (["Delete", "Retain"], vec![set], HeldUp, Some("")),
        ] {
            let owners = owners(policy, &current, role);
            assert_eq!(owners.as_deref(), expected, "{policy:?}");
        }
    }

    #[test]
    fn a_claim_of_another_controller_or_of_an_earlier_set_or_pod_is_left_alone() {
        for other in [
            ["Database", "db", "operator"],
            ["Pod", "db-0", "earlier"],
            ["StatefulSet", "db", "earlier"],
        ] {
            assert_eq!(
                owners(["Delete"; 2], &[other], Condemned),
                None,
                "{other:?}"
            );
        }
    }

    #[test]
    fn a_new_pod_gets_a_new_claim_or_its_old_one_but_never_a_stale_one() {
        let set = set(["Delete"; 2]);
        let plan = |existing: Option<&Object>| for_new_pod(&set, &template(), "db-0", existing);
        let new = json!(plan(None).unwrap());
        assert_eq!(new["metadata"]["name"], "data-db-0");
        let labels = json!({"app": "db", "tier": "fast"});
        assert_eq!(new["metadata"]["labels"], labels);
        assert_eq!(new["metadata"]["ownerReferences"][0]["uid"], "set");
        assert_eq!(new["spec"], json!({"future": 1}));

        assert_eq!(plan(Some(&claim(&[], json!({})))).unwrap(), None);
        assert!(plan(Some(&claim(&[], json!({"deletionTimestamp": NOW})))).is_err());
        assert!(plan(Some(&claim(&[["Pod", "db-0", "earlier"]], json!({})))).is_err());
    }

    #[test]
    fn a_missing_claim_is_created_only_for_a_pod_that_waits_for_it() {
        for (phase, role, expected) in [
            ("Pending", Replica, true),
            ("Pending", Condemned, false),
            ("Running", Replica, false),
        ] {
            let pod = pod("db-0", json!({"status": {"phase": phase}}));
            let edit = for_existing_pod(&set(["Retain"; 2]), &template(), &pod, role, None);
            assert_eq!(edit.unwrap().is_some(), expected, "{phase} {role:?}");
        }
    }

    #[test]
    fn a_set_that_retains_its_claims_frees_those_without_a_pod_too() {
        let named = |name| claim(&[["StatefulSet", "db", "set"]], json!({"name": name}));
        let owned = ["data-db-7", "data-db-backup", "other-db-0"].map(named);
        assert!(
            retain(&set(["Retain", "Delete"]), &owned)
                .unwrap()
                .is_empty()
        );
        let updates = retain(&set(["Delete", "Retain"]), &owned).unwrap();
        let [update] = updates.as_slice() else {
            panic!("{updates:?}");
        };
        assert_eq!(update.current.object.name(), "data-db-7");
        assert!(update.wanted.metadata.owner_references.is_empty());
    }
}
