//! When a volume or a claim gets its protection finalizer, and when it loses it.

use std::collections::HashMap;
use std::rc::Rc;

use plimsoll_model::storage::VolumePhase;

use crate::cache::{Object, Typed, Update};
use crate::error::Result;
use crate::views::persistent_volume::PersistentVolume;
use crate::views::persistent_volume_claim::PersistentVolumeClaim;
use crate::views::pod_volumes::{PodVolumes, ephemeral_claim_name};

const VOLUME_FINALIZER: &str = "kubernetes.io/pv-protection";
pub const CLAIM_FINALIZER: &str = "kubernetes.io/pvc-protection";

/// Whether the object is being deleted, and waits for this finalizer.
pub fn is_held_by(object: &Object, finalizer: &str) -> bool {
    object.is_being_deleted() && object.has_finalizer(finalizer)
}

/// Whether the object should have this finalizer, and lacks it.
fn needs(object: &Object, finalizer: &str) -> bool {
    !object.is_being_deleted() && !object.has_finalizer(finalizer)
}

pub fn plan_volume(object: &Rc<Object>) -> Result<Option<Update<PersistentVolume>>> {
    let is_held = is_held_by(object, VOLUME_FINALIZER);
    if !is_held && !needs(object, VOLUME_FINALIZER) {
        return Ok(None);
    }
    Ok(Typed::<PersistentVolume>::new(object)?.edit(|volume| {
        let finalizers = &mut volume.metadata.finalizers;
        if !is_held {
            finalizers.push(VOLUME_FINALIZER.into());
        } else if volume.status.phase != VolumePhase::Bound {
            finalizers.retain(|name| name != VOLUME_FINALIZER);
        }
    }))
}

pub fn protect_claim(object: &Rc<Object>) -> Result<Option<Update<PersistentVolumeClaim>>> {
    if !needs(object, CLAIM_FINALIZER) {
        return Ok(None);
    }
    let claim = Typed::<PersistentVolumeClaim>::new(object)?;
    Ok(claim.edit(|claim| claim.metadata.finalizers.push(CLAIM_FINALIZER.into())))
}

/// For one of the [`UnusedClaims`].
pub fn release_claim(
    claim: &Typed<PersistentVolumeClaim>,
) -> Option<Update<PersistentVolumeClaim>> {
    claim.edit(|claim| {
        claim
            .metadata
            .finalizers
            .retain(|name| name != CLAIM_FINALIZER)
    })
}

/// The deleted claims of one namespace that no pod has been found to use so far. Only a pod that
/// has a node uses any.
pub struct UnusedClaims(HashMap<Rc<str>, Rc<Object>>);

/// The pod of a generic ephemeral volume.
struct EphemeralUser<'a> {
    name: &'a str,
    uid: &'a str,
    deletion_grace_period_seconds: Option<i64>,
}

impl UnusedClaims {
    pub fn among(claims: Vec<Rc<Object>>) -> Self {
        let held = claims
            .into_iter()
            .filter(|claim| is_held_by(claim, CLAIM_FINALIZER));
        Self(held.map(|claim| (claim.key.name.clone(), claim)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn claims(&self) -> impl Iterator<Item = &Rc<Object>> {
        self.0.values()
    }

    pub fn exclude_used_by_cached(&mut self, object: &Object) {
        let pod = object.pod();
        if pod.node_name.is_empty() {
            return;
        }
        for name in &pod.claim_names {
            self.0.remove(name.as_str());
        }
        let user = EphemeralUser {
            name: object.name(),
            uid: object.uid.as_str(),
            deletion_grace_period_seconds: object.deletion_grace_period_seconds,
        };
        for volume in &pod.ephemeral_volumes {
            self.exclude_ephemeral(&user, volume);
        }
    }

    pub fn exclude_used_by_live(&mut self, PodVolumes { metadata, spec }: &PodVolumes) {
        if spec.node_name.is_empty() {
            return;
        }
        let user = EphemeralUser {
            name: &metadata.name,
            uid: &metadata.uid,
            deletion_grace_period_seconds: metadata.deletion_grace_period_seconds,
        };
        for volume in &spec.volumes {
            if let Some(source) = &volume.persistent_volume_claim {
                self.0.remove(source.claim_name.as_str());
            } else if volume.ephemeral.is_some() {
                self.exclude_ephemeral(&user, &volume.name);
            }
        }
    }

    /// A pod that has shut down may be waiting for this very claim, which it owns, to go. Only a
    /// grace period of 0 shows that it has: a pod that is merely overdue may still be running on a
    /// node that is out of reach.
    fn exclude_ephemeral(&mut self, pod: &EphemeralUser, volume: &str) {
        let name = ephemeral_claim_name(pod.name, volume);
        let owner = self
            .0
            .get(name.as_str())
            .and_then(|claim| claim.controller());
        let is_own = owner.is_some_and(|owner| owner.uid == pod.uid);
        if is_own && pod.deletion_grace_period_seconds != Some(0) {
            self.0.remove(name.as_str());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cache::resource::PODS;
    use crate::storage::fixtures::{claim, volume};
    use crate::testing::{self, NOW};

    #[test]
    fn a_volume_has_its_finalizer_until_it_is_deleted_and_not_bound() {
        // Each case: when it was deleted, whether it has the finalizer, its phase, and whether an
        // update gives it the finalizer or takes that away.
        for (deleted, has_finalizer, phase, expected) in [
            (None, false, "Available", Some(true)),
            (None, true, "Released", None),
            (Some(NOW), true, "Bound", None),
            (Some(NOW), true, "Released", Some(false)),
            (Some(NOW), false, "Bound", None),
        ] {
            let finalizers = has_finalizer.then_some([VOLUME_FINALIZER]);
            let metadata = json!({"deletionTimestamp": deleted, "finalizers": finalizers});
            let volume = volume(json!({"metadata": metadata, "status": {"phase": phase}}));
            let update = plan_volume(&volume.object).unwrap();
            assert_eq!(
                update.map(|it| !it.wanted.metadata.finalizers.is_empty()),
                expected
            );
        }
    }

    #[test]
    fn a_pod_keeps_its_claim_while_it_has_a_node_and_an_ephemeral_one_until_it_has_shut_down() {
        let named = json!({"name": "v", "persistentVolumeClaim": {"claimName": "p-scratch"}});
        let ephemeral = json!({"name": "scratch", "ephemeral": {}});
        for (node, volume, uid, grace, is_released) in [
            ("lost", &named, "u", 0, false),
            ("", &named, "u", 30, true),
            ("lost", &ephemeral, "u", 30, false),
            ("lost", &ephemeral, "u", 0, true),
            ("lost", &ephemeral, "another", 30, true),
        ] {
            let claim = claim(json!({"metadata": {
                "name": "p-scratch",
                "deletionTimestamp": NOW,
                "finalizers": [CLAIM_FINALIZER],
                "ownerReferences": [{"uid": "u", "controller": true}],
            }}));
            let pod = json!({
                "metadata": {
                    "name": "p",
                    "uid": uid,
                    "deletionTimestamp": NOW.plus_seconds(-9999),
                    "deletionGracePeriodSeconds": grace,
                },
                "spec": {"nodeName": node, "volumes": [volume]},
                "status": {"phase": "Failed"},
            });
            let mut by_cache = UnusedClaims::among(vec![claim.object.clone()]);
            by_cache.exclude_used_by_cached(&testing::object(PODS, &pod));
            assert_eq!(!by_cache.is_empty(), is_released, "{pod}");
            let mut by_list = UnusedClaims::among(vec![claim.object.clone()]);
            by_list.exclude_used_by_live(&testing::view(&pod));
            assert_eq!(!by_list.is_empty(), is_released, "{pod}");
        }
    }
}
