//! Chooses a static pod's UID, which must change when its manifest does, and only then. A new UID
//! makes the agent replace the pod.
//!
//! Our UID is the digest of the manifest. kubelet's is a hash of its own data structures, which we
//! can't compute. So a pod that kubelet started is matched by name, and keeps kubelet's UID.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use plimsoll_model::Uid;
use plimsoll_node_pod::PodExt;

use crate::runtime::{labels, relist::RuntimePods};

const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// Returns the UID for a `pod` that was just read from a file.
///
/// `previous` are the static pods from before that reading, and `in_runtime` has the pods in the
/// runtime. `changed_at` is when the file last changed, in seconds since 1970.
pub fn choose(pod: &Pod, previous: &[Arc<Pod>], in_runtime: &RuntimePods, changed_at: i64) -> Uid {
    if pod.metadata.uid.is_some() {
        return pod.uid();
    }
    let digest = pod.annotation(labels::MANIFEST).unwrap_or_default();
    let (unchanged, outdated): (Vec<_>, Vec<_>) = previous
        .iter()
        .filter(|other| other.full_name() == pod.full_name())
        .partition(|other| other.annotation(labels::MANIFEST) == Some(digest));

    // A pod in the runtime is this one if it has its name, and nothing shows that it was made from
    // another manifest. kubelet's pods have no digest.
    let candidates = in_runtime.iter().filter(|(uid, found)| {
        found.is_static
            && found.namespace == pod.namespace()
            && found.name == pod.name()
            && found
                .manifest
                .as_deref()
                .is_none_or(|other| other == digest)
            && outdated.iter().all(|other| other.uid() != **uid)
    });
    let newest = candidates.max_by_key(|(_, found)| (found.running, found.created_at));
    let Some((uid, found)) = newest else {
        return unchanged
            .first()
            .map_or_else(|| digest.into(), |same| same.uid());
    };

    let is_first_takeover =
        found.manifest.is_none() && unchanged.iter().all(|same| same.uid() != *uid);
    if is_first_takeover && changed_at > found.created_at / NANOS_PER_SECOND {
        tracing::warn!(
            "static pod {} is taken over as it runs, though its manifest is newer: edit that to \
             replace it",
            pod.full_name()
        );
    }
    uid.clone()
}
