//! Checks that a node can give a pod its exclusive CPUs, memory and devices. It runs the agent's
//! own admission on a copy of the allocations that the agent has published.

use plimsoll_model::Uid;
use plimsoll_topology::{ExclusiveRequest, NodeAllocations, PodAllocation};

use super::FilterReason;
use crate::cache::PodTotals;
use crate::objects::PodInfo;

pub(super) fn check(
    published: &NodeAllocations,
    totals: &PodTotals,
    requests: &[ExclusiveRequest],
) -> Option<FilterReason> {
    if !published.manages_any(requests) {
        return None;
    }
    let pods = &totals.with_exclusive_requests;
    let mut allocations = published.clone();
    allocations
        .pods
        .retain(|_, allocation| pods.iter().any(|pod| belongs_to(allocation, pod)));
    for pod in pods {
        if !published.pods.values().any(|it| belongs_to(it, pod)) {
            // The agent hasn't seen this pod yet. If it can't be admitted, it will hold nothing.
            let _ = allocations.admit(&pod.uid, "", &pod.requirements.exclusive_requests);
        }
    }
    let new_pod = Uid::new("");
    let error = allocations.admit(&new_pod, "", requests).err()?;
    allocations.pods.clear();
    Some(FilterReason::Pinning {
        error: error.into(),
        even_if_empty: allocations.admit(&new_pod, "", requests).is_err(),
    })
}

/// Compares by name, since a static pod has another UID on its node than its mirror pod has.
fn belongs_to(allocation: &PodAllocation, pod: &PodInfo) -> bool {
    allocation.name.split_once('/') == Some((pod.namespace(), &pod.name))
}
