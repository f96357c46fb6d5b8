//! When a volume's folder is removed, and when the volume itself goes.

use std::rc::Rc;

use plimsoll_model::local_volumes::{RELEASED_PREFIX, REMOVED, REQUESTED};
use plimsoll_model::storage::VolumePhase;

use super::provision::FINALIZER;
use crate::cache::{Object, Typed};
use crate::engine::Patch;
use crate::views::node::Node;
use crate::views::persistent_volume::{PersistentVolume, ReclaimPolicy};
use crate::views::persistent_volume_claim::PersistentVolumeClaim;

#[derive(Debug, PartialEq)]
pub enum ReclaimStep {
    /// Asks the node to remove the folder, or takes that request back.
    PatchNode(Rc<Object>, Patch),
    /// Plan again in a while.
    Recheck,
    Delete,
    /// Takes our finalizer off the volume.
    Finalize(Patch),
}

/// Whether the volume's data is to be removed. The phase alone can't tell: it lags behind an edit
/// that takes the volume from its claim, or reserves it for another.
fn is_disposable(volume: &Typed<PersistentVolume>) -> bool {
    volume.object.has_finalizer(FINALIZER)
        && volume.spec.persistent_volume_reclaim_policy == ReclaimPolicy::Delete
        && volume.status.phase == VolumePhase::Released
        && !volume.claim_uid().is_empty()
}

/// `node` is the one that has the folder, and `claim` is the one with the UID in `claimRef`.
pub fn plan(
    volume: &Typed<PersistentVolume>,
    node: Option<&Typed<Node>>,
    claim: Option<&PersistentVolumeClaim>,
) -> Vec<ReclaimStep> {
    let object = &volume.object;
    let key = format!("{RELEASED_PREFIX}{}", object.name());
    let request = node.and_then(|node| node.metadata.annotation(&key));
    let set_request = |value: Option<&str>| {
        let patch = Patch::annotation(&key, value.map(String::from));
        node.map(|node| ReclaimStep::PatchNode(node.object.clone(), patch))
    };
    let removes_data = is_disposable(volume);
    let mut steps = Vec::new();
    if !removes_data && request == Some(REQUESTED) {
        // While the node was away, someone has changed the policy or made the volume anew, to save
        // the data.
        steps.extend(set_request(None));
    }
    if !object.has_finalizer(FINALIZER) || volume.status.phase == VolumePhase::Bound {
        return steps;
    }
    let has_claim =
        claim.is_some_and(|claim| ["", object.name()].contains(&&*claim.spec.volume_name));
    if has_claim && volume.status.phase == VolumePhase::Released {
        // Either our copy of the claim is behind, or the volume is about to be bound again.
        steps.push(ReclaimStep::Recheck);
    } else if !object.is_being_deleted() {
        // It is deleted first, so that it can't be bound again while its folder goes.
        steps.extend(removes_data.then_some(ReclaimStep::Delete));
    } else if !removes_data || node.is_none() || request == Some(REMOVED) {
        let others = object.finalizers.iter().filter(|name| *name != FINALIZER);
        steps.push(ReclaimStep::Finalize(Patch::SetFinalizers(
            others.cloned().collect(),
        )));
    } else if request != Some(REQUESTED) {
        steps.extend(set_request(Some(REQUESTED)));
    }
    steps
}

/// The patch that takes a node's answer off it, once the volume is gone.
pub fn plan_gone(volume: &str, node: &Node) -> Option<Patch> {
    let key = format!("{RELEASED_PREFIX}{volume}");
    (node.metadata.annotation(&key) == Some(REMOVED)).then(|| Patch::annotation(&key, None))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::cache::resource::NODES;
    use crate::storage::fixtures::{claim, claim_ref, volume};
    use crate::testing::{self, NOW, with};

    /// The steps for a released volume with the policy Delete. `request` is `None` if its node is
    /// gone, and empty if the node has no annotation for it.
    fn planned(
        changes: Value,
        request: Option<&str>,
        claim: Option<&PersistentVolumeClaim>,
    ) -> String {
        let released = json!({
            "metadata": {"finalizers": [FINALIZER]},
            "spec": {"persistentVolumeReclaimPolicy": "Delete", "claimRef": claim_ref("c")},
            "status": {"phase": "Released"},
        });
        let node = request.map(|request| {
            let annotations = json!({format!("{RELEASED_PREFIX}v"): request});
            testing::typed(NODES, &json!({"metadata": {"annotations": annotations}}))
        });
        let describe = |step: &ReclaimStep| match step {
            ReclaimStep::PatchNode(_, Patch::Annotations(it))
                if it.values().all(Option::is_none) =>
            {
                "withdraw"
            }
            ReclaimStep::PatchNode(..) => "request",
            ReclaimStep::Recheck => "recheck",
            ReclaimStep::Delete => "delete",
            ReclaimStep::Finalize(_) => "finalize",
        };
        let steps = plan(&volume(with(released, changes)), node.as_ref(), claim);
        Vec::from_iter(steps.iter().map(describe)).join(" ")
    }

    #[test]
    fn data_goes_only_if_the_volume_still_names_the_claim_that_released_it() {
        assert_eq!(planned(json!({}), Some(""), None), "delete");
        assert_eq!(
            planned(json!({}), Some(""), Some(&claim(json!({})))),
            "recheck"
        );
        for kept in [
            json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}),
            json!({"spec": {"claimRef": null}}),
            json!({"spec": {"claimRef": {"name": "the-next", "uid": null}}}),
            json!({"spec": {"claimRef": null}, "status": {"phase": "Available"}}),
            json!({"status": {"phase": "Bound"}}),
            json!({"metadata": {"finalizers": null}}),
        ] {
            assert_eq!(planned(kept.clone(), Some(""), None), "", "{kept}");
            assert_eq!(
                planned(kept.clone(), Some(REQUESTED), None),
                "withdraw",
                "{kept}"
            );
        }
    }

    #[test]
    fn a_deleted_volume_waits_until_its_node_has_removed_the_folder() {
        let deleted = || json!({"metadata": {"deletionTimestamp": NOW}});
        let retained = with(
            deleted(),
            json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}),
        );
        for (changes, request, expected) in [
            (deleted(), Some(""), "request"),
            (deleted(), Some(REQUESTED), ""),
            (deleted(), Some(REMOVED), "finalize"),
            (deleted(), None, "finalize"),
            (retained, Some(REQUESTED), "withdraw finalize"),
        ] {
            assert_eq!(planned(changes, request, None), expected, "{request:?}");
        }
    }
}
