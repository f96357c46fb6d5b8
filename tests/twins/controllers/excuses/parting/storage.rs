//! Recognises the partings that are about claims and volumes.

use super::*;

pub fn of_claim(claim: &Value, theirs: &Value, [ours, upstream]: &[View; 2]) -> Option<Intended> {
    let volume = |view: &View, claim: &Value| {
        let name = claim["spec"]["volumeName"]
            .text()
            .replace(NS, &view.namespace);
        view.objects
            .get("PersistentVolume", &name)
            .cloned()
            .unwrap_or_default()
    };
    let (own, their_own) = (volume(ours, claim), volume(upstream, theirs));
    let modes = |volume: &Value| volume["spec"]["accessModes"].items().len();
    let was_reserved =
        own["metadata"]["annotations"]["pv.kubernetes.io/bound-by-controller"].is_null();
    let asks = |claim: &Value| {
        claim["metadata"]["annotations"]["volume.kubernetes.io/storage-provisioner"].is_string()
    };
    let reference = &their_own["spec"]["claimRef"];
    match (claim.phase(), theirs.phase()) {
        ("Pending", "Bound") if is_deleted(claim) => Some(DELETED_CLAIM),
        ("Pending", "Pending") if is_deleted(claim) && asks(theirs) && !asks(claim) => {
            Some(DELETED_CLAIM)
        }
        ("Bound", "Lost") if reference["name"] == claim.name() && reference["uid"].is_null() => {
            Some(CLAIM_WITHOUT_UID)
        }
        ("Bound", "Bound") if was_reserved && modes(&their_own) < modes(&own) => {
            Some(RESERVED_VOLUME)
        }
        _ => None,
    }
}

/// Whether the difference is about a claim that has an owner only under upstream. Either the policy
/// retains all claims, or this is a wanted pod's, and the StatefulSet has a pod to wait for.
pub fn has_lost_its_owner_early(difference: &Difference, view: &View) -> bool {
    let Some(set) = view.objects.of_kind("StatefulSet").next() else {
        return false;
    };
    let spec = &set["spec"];
    let number = |value: &Value| value.as_u64().unwrap_or_default();
    let start = number(&spec["ordinals"]["start"]);
    let is_of = |ordinal| {
        let end = format!("-{}-{ordinal} .metadata.ownerReferences", set.name());
        difference.path.ends_with(&end)
    };
    let is_retained = spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Retain"
        && difference.upstream[0]["kind"] == "StatefulSet";
    let is_waiting = set["status"]["availableReplicas"] != spec["replicas"]
        || view.objects.of_kind("Pod").any(is_deleted);
    kind_of(difference) == "PersistentVolumeClaim"
        && difference.ours.is_null()
        && difference.path.ends_with(".metadata.ownerReferences")
        && (is_retained || (is_waiting && (start..start + number(&spec["replicas"])).any(is_of)))
}

/// Whether a parallel StatefulSet lacks pods, and has more claims under upstream.
pub fn has_claims_of_later_pods(ours: &View, upstream: &View) -> bool {
    let claims = |view: &View| view.of_kind("PersistentVolumeClaim").count();
    let lacks_pods = ours.objects.of_kind("StatefulSet").any(|set| {
        let wanted = set["spec"]["replicas"].as_u64();
        set["spec"]["podManagementPolicy"] == "Parallel"
            && set["status"]["replicas"].as_u64() < wanted
    });
    lacks_pods && (1..claims(upstream)).contains(&claims(ours))
}
