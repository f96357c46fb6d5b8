//! Checks that the pods that kubelet left running can be taken over without losing anything.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use plimsoll_node_pod::{Paths, PodExt};

use crate::{runtime::relist::RuntimePods, spec::support};

/// Some of kubelet's running pods use what this agent lacks.
#[derive(Debug, thiserror::Error)]
#[error(
    "refusing to take over from kubelet, since running pods use what this agent lacks:\n{}\nStart \
     kubelet again and move these pods off the node first.",
    .lines.join("\n")
)]
pub struct TakeoverError {
    /// One for each pod, which names what it uses.
    lines: Vec<String>,
}

/// `specs` are the pods whose spec is known. For any other pod, its volumes on disk are checked.
pub fn check<'a>(
    paths: &Paths,
    in_runtime: &RuntimePods,
    specs: impl Iterator<Item = &'a Pod>,
) -> Result<(), TakeoverError> {
    let mut unsupported: BTreeMap<_, _> = specs
        .map(|pod| (pod.uid(), support::unsupported_fields(pod)))
        .collect();
    let mut lines = Vec::new();
    for (uid, pod) in in_runtime.iter().filter(|(_, pod)| pod.is_foreign) {
        let mut features = unsupported.remove(uid).unwrap_or_default();
        if pod.is_from_url {
            // No source of ours has such a pod, so it would be removed as an orphan.
            features.push("a manifest from staticPodURL".into());
        }
        if features.is_empty() {
            let kinds = plimsoll_node_volumes::unsupported_kinds(&paths.pod_dir(uid));
            features.extend(
                kinds
                    .iter()
                    .map(|kind| format!("a {} volume", kind.replace('~', "/"))),
            );
        }
        if !features.is_empty() {
            let features = features.join(", ");
            lines.push(format!(
                "  pod {}/{} uses {features}",
                pod.namespace, pod.name
            ));
        }
    }
    lines.sort();
    if lines.is_empty() {
        Ok(())
    } else {
        Err(TakeoverError { lines })
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_model::Uid;

    use super::*;
    use crate::runtime::relist::RuntimePod;

    #[test]
    fn a_running_pod_from_a_url_stops_the_takeover() {
        let paths = Paths {
            root: "/nonexistent".into(),
            pod_logs: "/nonexistent".into(),
        };
        let pod = RuntimePod {
            is_foreign: true,
            is_from_url: true,
            ..RuntimePod::default()
        };
        let error = check(&paths, &[(Uid::new("a"), pod)].into(), [].into_iter()).unwrap_err();
        assert!(error.to_string().contains("staticPodURL"), "{error}");
    }
}
