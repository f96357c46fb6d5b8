//! The four edits that bind a claim and a volume, in the order in which they are written.

use plimsoll_model::Quantity;
use plimsoll_model::storage::{ClaimPhase, VolumePhase};

use crate::cache::{Object, Typed, Update};
use crate::storage::annotations::{BIND_COMPLETED, BOUND_BY_CONTROLLER, PRE_RESIZE_CAPACITY};
use crate::views::persistent_volume::PersistentVolume;
use crate::views::persistent_volume_claim::PersistentVolumeClaim;

pub fn volume_spec(
    volume: &Typed<PersistentVolume>,
    claim: &Object,
) -> Option<Update<PersistentVolume>> {
    volume.edit(|volume| {
        if volume.spec.claim_ref.is_none() {
            volume.metadata.set_annotation(BOUND_BY_CONTROLLER, "yes");
        }
        if volume.claim_uid() != claim.uid.as_str() {
            volume.spec.claim_ref = Some(claim.versioned_reference());
        }
    })
}

pub fn volume_status(volume: &Typed<PersistentVolume>) -> Option<Update<PersistentVolume>> {
    volume.edit(|volume| volume.set_phase(VolumePhase::Bound, ""))
}

pub fn claim_spec(
    claim: &Typed<PersistentVolumeClaim>,
    volume: &Object,
) -> Option<Update<PersistentVolumeClaim>> {
    claim.edit(|claim| {
        if claim.spec.volume_name.is_empty() {
            claim.spec.volume_name = volume.name().into();
            claim.metadata.set_annotation(BOUND_BY_CONTROLLER, "yes");
        }
        claim.metadata.set_annotation(BIND_COMPLETED, "yes");
    })
}

/// A bound claim's capacity and attributes class are left to the resizer.
pub fn claim_status(
    claim: &Typed<PersistentVolumeClaim>,
    volume: &PersistentVolume,
) -> Option<Update<PersistentVolumeClaim>> {
    claim.edit(|PersistentVolumeClaim { status, .. }| {
        if status.phase == ClaimPhase::Pending {
            status.current_volume_attributes_class_name =
                volume.spec.volume_attributes_class_name.clone();
        }
        if status.phase != ClaimPhase::Bound {
            status.phase = ClaimPhase::Bound;
            status.capacity = volume.spec.capacity.clone();
            if let Some(size) = volume.metadata.annotation(PRE_RESIZE_CAPACITY)
                && size.parse::<Quantity>().is_ok()
            {
                status.capacity.insert("storage".into(), size.into());
            }
        }
        status.access_modes = volume.spec.access_modes.clone();
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::storage::fixtures::{self, claim, volume};
    use crate::testing::written;

    #[test]
    fn a_binding_marks_only_the_sides_that_the_user_did_not_choose() {
        for (claim_ref, volume_name, is_marked) in [
            (json!(null), "", true),
            (fixtures::claim_ref(""), "v", false),
        ] {
            let free = volume(json!({"spec": {"claimRef": claim_ref}}));
            let pending = claim(json!({"spec": {"volumeName": volume_name}}));
            let bound = volume(written(&volume_spec(&free, &pending.object).unwrap()));
            let naming = claim(written(&claim_spec(&pending, &bound.object).unwrap()));
            assert_eq!(bound.claim_uid(), "c");
            assert_eq!(naming.spec.volume_name, "v");
            for metadata in [&bound.metadata, &naming.metadata] {
                assert_eq!(
                    metadata.annotation(BOUND_BY_CONTROLLER).is_some(),
                    is_marked
                );
            }
            assert_eq!(volume_spec(&bound, &naming.object), None);
            assert_eq!(claim_spec(&naming, &bound.object), None);
        }
    }

    #[test]
    fn a_claim_takes_its_capacity_from_the_volume_only_when_it_becomes_bound() {
        let modes = ["ReadWriteOnce"];
        let bound = json!({"phase": "Bound", "capacity": {"storage": "1Gi"}, "accessModes": modes});
        for (status, before_resize, expected) in [
            (json!({}), None, Some("2Gi")),
            (json!({"phase": "Lost"}), None, Some("2Gi")),
            (json!({}), Some("1Gi"), Some("1Gi")),
            (json!({}), Some("nonsense"), Some("2Gi")),
            (bound, None, None),
        ] {
            let volume =
                volume(json!({"metadata": {"annotations": {PRE_RESIZE_CAPACITY: before_resize}}}));
            let update = claim_status(&claim(json!({"status": status})), &volume);
            let capacity = update.map(|update| update.wanted.status.capacity["storage"].clone());
            assert_eq!(capacity.as_deref(), expected);
        }
    }
}
