//! A volume's next step. Releasing a volume is what lets its provisioner delete the data.

use plimsoll_model::storage::VolumePhase;

use crate::cache::{Typed, Update};
use crate::storage::annotations::{BOUND_BY_CONTROLLER, MIGRATED_TO, PROVISIONED_BY};
use crate::views::persistent_volume::{PersistentVolume, ReclaimPolicy};

/// What is known of the claim whose name and UID are in the volume's `claimRef`.
pub enum ClaimState {
    /// `volume_name` is empty if the claim names no volume yet.
    Cached {
        volume_name: String,
    },
    NotCached,
    /// The API server has confirmed that there is no such claim.
    Gone,
}

#[derive(Debug)]
pub enum VolumePlan {
    /// An edit of the status.
    SetPhase(Update<PersistentVolume>),
    /// An edit of the spec, which makes the volume available again.
    Unbind(Update<PersistentVolume>),
    /// Ask the API server for the claim. If it is gone, plan again with that.
    ConfirmClaimIsGone,
}

pub fn plan(volume: &Typed<PersistentVolume>, claim: &ClaimState) -> Option<VolumePlan> {
    if volume.claim_uid().is_empty() {
        return set_phase(volume, VolumePhase::Available, "");
    }
    let is_released = matches!(
        volume.status.phase,
        VolumePhase::Released | VolumePhase::Failed
    );
    let is_disposable = volume.metadata.annotation(PROVISIONED_BY).is_some()
        && volume.spec.persistent_volume_reclaim_policy == ReclaimPolicy::Delete;
    match claim {
        ClaimState::Cached { volume_name }
            if ["", volume.object.name()].contains(&&**volume_name) =>
        {
            None
        }
        // Its claim got another volume first.
        ClaimState::Cached { .. } if is_disposable => release(volume),
        ClaimState::Cached { .. } => volume.edit(unbind).map(VolumePlan::Unbind),
        // A release can cost the data, so the cache's word isn't enough.
        ClaimState::NotCached if !is_released => Some(VolumePlan::ConfirmClaimIsGone),
        ClaimState::NotCached | ClaimState::Gone => release(volume),
    }
}

/// A volume that a user reserved for the claim's name stays reserved.
fn unbind(volume: &mut PersistentVolume) {
    if volume
        .metadata
        .annotations
        .remove(BOUND_BY_CONTROLLER)
        .is_some()
    {
        volume.spec.claim_ref = None;
    } else if let Some(claim_ref) = &mut volume.spec.claim_ref {
        claim_ref.uid.clear();
    }
}

fn release(volume: &Typed<PersistentVolume>) -> Option<VolumePlan> {
    let is_migrated = volume.metadata.annotation(MIGRATED_TO).is_some();
    let has_deleter = match volume
        .metadata
        .annotation(PROVISIONED_BY)
        .unwrap_or_default()
    {
        "" => volume.spec.csi.is_some(),
        provisioner => !provisioner.starts_with("kubernetes.io/"),
    };
    let fail = |message| set_phase(volume, VolumePhase::Failed, message);
    match (
        volume.status.phase,
        volume.spec.persistent_volume_reclaim_policy,
    ) {
        // Someone has given up on it, and `Released` would have it deleted after all.
        (VolumePhase::Failed, _) => None,
        (_, ReclaimPolicy::Recycle) if !is_migrated => {
            fail("The reclaim policy Recycle is not supported.")
        }
        (_, ReclaimPolicy::Delete) if !is_migrated && !has_deleter => {
            fail("No external provisioner made this volume, so none can delete it.")
        }
        (VolumePhase::Released, _) => None,
        _ => set_phase(volume, VolumePhase::Released, ""),
    }
}

fn set_phase(
    volume: &Typed<PersistentVolume>,
    phase: VolumePhase,
    message: &str,
) -> Option<VolumePlan> {
    volume
        .edit(|volume| volume.set_phase(phase, message))
        .map(VolumePlan::SetPhase)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::ClaimState::{Gone, NotCached};
    use super::*;
    use crate::storage::fixtures::{claim_ref, volume};
    use crate::testing::{with, written};

    /// The plan in a few words, for a volume that is bound to the claim unless `changes` say not.
    fn planned(changes: Value, claim: &ClaimState) -> String {
        let bound = json!({"spec": {"claimRef": claim_ref("c")}, "status": {"phase": "Bound"}});
        match plan(&volume(with(bound, changes)), claim) {
            None => "nothing".into(),
            Some(VolumePlan::SetPhase(update)) => format!("{:?}", update.wanted.status.phase),
            Some(VolumePlan::Unbind(it)) => {
                format!("claimRef {}", written(&it)["spec"]["claimRef"])
            }
            Some(VolumePlan::ConfirmClaimIsGone) => "confirm".into(),
        }
    }

    fn with_policy(policy: &str, annotations: Value) -> Value {
        let spec = json!({"persistentVolumeReclaimPolicy": policy});
        json!({"metadata": {"annotations": annotations}, "spec": spec})
    }

    #[test]
    fn a_volume_stays_with_its_claim_until_that_is_gone_or_has_another() {
        let naming = |name: &str| ClaimState::Cached {
            volume_name: name.into(),
        };
        let by_controller = with_policy("Retain", json!({BOUND_BY_CONTROLLER: "yes"}));
        let provisioned = with_policy("Delete", json!({PROVISIONED_BY: "example.com/disks"}));
        for (changes, claim, expected) in [
            (json!({"spec": {"claimRef": null}}), NotCached, "Available"),
            (
                json!({"spec": {"claimRef": {"uid": ""}}}),
                NotCached,
                "Available",
            ),
            (json!({}), naming("v"), "nothing"),
            (json!({}), naming(""), "nothing"),
            (
                json!({}),
                naming("other"),
                r#"claimRef {"name":"data","namespace":"n"}"#,
            ),
            (by_controller, naming("other"), "claimRef null"),
            (provisioned.clone(), naming("other"), "Released"),
            (provisioned, NotCached, "confirm"),
            (json!({}), Gone, "Released"),
            (
                json!({"status": {"phase": "Released"}}),
                NotCached,
                "nothing",
            ),
        ] {
            assert_eq!(planned(changes.clone(), &claim), expected, "{changes}");
        }
    }

    #[test]
    fn a_failed_volume_is_never_released_again_and_one_that_nothing_can_delete_fails() {
        let external = || with_policy("Delete", json!({PROVISIONED_BY: "example.com/disks"}));
        let by_hand = || with_policy("Delete", json!({}));
        for (changes, expected) in [
            (external(), "Released"),
            (
                with(external(), json!({"status": {"phase": "Failed"}})),
                "nothing",
            ),
            (
                with_policy("Delete", json!({PROVISIONED_BY: "kubernetes.io/aws-ebs"})),
                "Failed",
            ),
            (
                with_policy("Delete", json!({MIGRATED_TO: "ebs.csi.aws.com"})),
                "Released",
            ),
            (by_hand(), "Failed"),
            (
                with(by_hand(), json!({"spec": {"csi": {"driver": "d"}}})),
                "Released",
            ),
            (with_policy("Recycle", json!({})), "Failed"),
        ] {
            assert_eq!(planned(changes.clone(), &Gone), expected, "{changes}");
        }
    }
}
