//! A volume's next step. Releasing one is what lets its provisioner delete the data.

use crate::engine::*;
use crate::storage::{BOUND_BY_CONTROLLER, PROVISIONED_BY, claim_of};

/// On a volume of a built-in kind that a CSI driver looks after.
const MIGRATED_TO: &str = "pv.kubernetes.io/migrated-to";

pub async fn set_phase(cx: &Context, volume: &Object, phase: &str, message: &str) -> Outcome {
    let whole = volume.json();
    let mut status = whole["status"].clone();
    (status["phase"], status["message"]) = (
        json!(phase),
        json!(Some(message).filter(|it| !it.is_empty())),
    );
    cx.put_status(volume, whole, status).await
}

pub async fn settle(cx: &Context, volume: &Object) -> Outcome {
    let mut whole = volume.json();
    let (uid, notes) = (
        whole["spec"]["claimRef"]["uid"].text(),
        &whole["metadata"]["annotations"],
    );
    let Some(key) = claim_of(&whole).filter(|_| !uid.is_empty()) else {
        return set_phase(cx, volume, "Available", "").await;
    };
    let is_disposable = !notes[PROVISIONED_BY].is_null()
        && whole["spec"]["persistentVolumeReclaimPolicy"] == "Delete";
    let is_released = ["Released", "Failed"].contains(&whole["status"]["phase"].text());
    let claim = cx
        .store
        .get(CLAIMS, &key)
        .filter(|claim| claim.uid.as_str() == uid);
    match claim.map(|claim| claim.json()["spec"]["volumeName"].take()) {
        Some(named) if named.is_null() || named == volume.name() => return Ok(()),
        // Its claim got another volume first.
        Some(_) if is_disposable => {}
        Some(_) if notes[BOUND_BY_CONTROLLER].is_null() => {
            whole["spec"]["claimRef"].remove("uid");
            return cx.put(volume, "", &whole).await.map(drop);
        }
        Some(_) => {
            whole["spec"].remove("claimRef");
            whole["metadata"]["annotations"].remove(BOUND_BY_CONTROLLER);
            return cx.put(volume, "", &whole).await.map(drop);
        }
        // A release can cost the data, so the cache's word isn't enough.
        None if !is_released
            && cx
                .live(CLAIMS, &key)
                .await?
                .is_some_and(|live| live["uid"] == uid) =>
        {
            return Ok(());
        }
        None => {}
    }
    match phase_without_claim(&whole) {
        Some((phase, message)) => set_phase(cx, volume, phase, message).await,
        None => Ok(()),
    }
}

/// The phase and the message for a volume whose claim is gone. `None` leaves it as it is.
fn phase_without_claim(volume: &Value) -> Option<(&'static str, &'static str)> {
    let (spec, notes) = (&volume["spec"], &volume["metadata"]["annotations"]);
    let has_deleter = match notes[PROVISIONED_BY].text() {
        "" => !spec["csi"].is_null(),
        provisioner => !provisioner.starts_with("kubernetes.io/"),
    };
    match (
        volume["status"]["phase"].text(),
        spec["persistentVolumeReclaimPolicy"].text(),
    ) {
        // Someone has given up on it, and `Released` would have it deleted after all.
        ("Failed", _) => None,
        (_, "Recycle") if notes[MIGRATED_TO].is_null() => {
            Some(("Failed", "The reclaim policy Recycle is not supported."))
        }
        (_, "Delete") if notes[MIGRATED_TO].is_null() && !has_deleter => Some((
            "Failed",
            "No external provisioner made this volume, so none can delete it.",
        )),
        ("Released", _) => None,
        _ => Some(("Released", "")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_volume_is_never_released_again_and_one_that_nothing_can_delete_fails() {
        let next = |phase: &str, annotations: Value| {
            let spec = json!({"persistentVolumeReclaimPolicy": "Delete"});
            let volume = json!({"metadata": {"annotations": annotations}, "spec": spec, "status": {"phase": phase}});
            phase_without_claim(&volume).map(|(phase, _)| phase)
        };
        assert_eq!(
            next("Bound", json!({PROVISIONED_BY: "example.com/disks"})),
            Some("Released")
        );
        assert_eq!(
            next("Failed", json!({PROVISIONED_BY: "example.com/disks"})),
            None
        );
        assert_eq!(
            next("Bound", json!({PROVISIONED_BY: "kubernetes.io/aws-ebs"})),
            Some("Failed")
        );
        assert_eq!(
            next("Bound", json!({MIGRATED_TO: "ebs.csi.aws.com"})),
            Some("Released")
        );
    }
}
