//! Grants in-place resizes. A pod's worker sees only the resources that are allocated to the pod,
//! so it acts on a changed spec only once the node has room for it.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::core::v1::{Container, Pod, PodStatus, ResourceRequirements};
use plimsoll_base::task::publish;
use plimsoll_model::{Uid, fit::PodDemand, items, requests::containers};
use plimsoll_node_pod::PodExt;

use super::{admission::RESIZE_INFEASIBLE, manager::PodManager};
use crate::{
    pod::{DesiredPod, PendingReason},
    spec::resources::ResourceAllocation,
};

pub enum ResizeProgress {
    /// The pod holds what it held. It asked for nothing else, or must wait for room.
    Unchanged,
    Granted,
    /// The decision waits in the [`super::queue`].
    Postponed,
}

impl PodManager {
    /// Gives an admitted pod the size that its spec asks for, if there is room.
    pub(super) fn resize(&mut self, uid: &Uid) -> ResizeProgress {
        let Some((pod, entry)) = self.config.pod(uid).cloned().zip(self.workers.get(uid)) else {
            return ResizeProgress::Unchanged;
        };
        let mut desired = entry.desired.borrow().clone();
        if !desired.admitted || desired.removed {
            return ResizeProgress::Unchanged;
        }
        let is_requested = entry.demand.is_some() && desired.pod != pod;
        if is_requested && self.queue.is_blocked() {
            return ResizeProgress::Postponed;
        }

        let pending = is_requested
            .then(|| self.check_resize(&desired.pod, &pod).err())
            .flatten();
        let is_granted = is_requested && pending.is_none();
        if let Some(pending) = &pending {
            self.waiting.insert(uid.clone());
            if pending.is_news_after(desired.resize_pending.as_ref()) {
                let PendingReason { reason, message } = pending;
                self.events(&pod).warning(
                    format!("Resize{reason}"),
                    format!("Pod resize {reason}: {message}"),
                );
            }
        } else {
            self.waiting.remove(uid);
        }
        desired.resize_pending = pending;
        if is_granted {
            self.events(&pod)
                .normal("ResizeStarted", "Pod resize started".into());
            desired.pod = pod;
        }
        if let Some(entry) = self.workers.get_mut(uid) {
            if is_granted {
                entry.demand = Some(PodDemand::of(desired.pod.spec()));
            }
            publish(&entry.desired, desired);
        }
        if is_granted {
            ResizeProgress::Granted
        } else {
            ResizeProgress::Unchanged
        }
    }

    fn check_resize(&self, old: &Pod, new: &Pod) -> Result<(), PendingReason> {
        if self.resources.resize_changes_allocation(old, new) {
            return Err(PendingReason {
                reason: RESIZE_INFEASIBLE,
                message: "Pinned CPUs and memory can't be resized in place".into(),
            });
        }
        self.admitter
            .check_resize(new, &self.workers.others(&new.uid()))
    }
}

/// Requests and limits, by container.
type ResourcesByContainer<'a> = HashMap<&'a str, Option<ResourceRequirements>>;

/// The latest version of a pod, with the resources that are allocated to it in place of those in
/// its spec. These are in `desired`: in its pod once it is admitted, and before that in the status
/// that an earlier agent reported.
pub fn with_allocated_resources(pod: &Arc<Pod>, desired: &DesiredPod) -> Arc<Pod> {
    let allocated = match &desired.api_status {
        _ if desired.admitted => containers(desired.pod.spec())
            .map(|container| (&*container.name, container.resources.clone()))
            .collect(),
        Some(api) if !pod.is_static() => reported_resources(&api.status),
        _ => ResourcesByContainer::new(),
    };
    let replacement = |container: &Container| {
        let resources = allocated.get(&*container.name)?;
        let differs =
            ResourceAllocation::of_requirements(resources) != ResourceAllocation::of(container);
        differs.then(|| resources.clone())
    };
    // The API allows no resize of a pod with pod-level resources, and its status shows those on its
    // containers.
    if pod.spec().resources.is_some()
        || containers(pod.spec()).all(|own| replacement(own).is_none())
    {
        return pod.clone();
    }
    let mut pod = Pod::clone(pod);
    let spec = pod.spec.get_or_insert_default();
    for container in spec
        .init_containers
        .iter_mut()
        .flatten()
        .chain(&mut spec.containers)
    {
        if let Some(resources) = replacement(container) {
            container.resources = resources;
        }
    }
    Arc::new(pod)
}

fn reported_resources(status: &PodStatus) -> ResourcesByContainer<'_> {
    let statuses = items(&status.init_container_statuses)
        .iter()
        .chain(items(&status.container_statuses));
    let mut reported = ResourcesByContainer::new();
    for container in statuses {
        if let Some(mut resources) = container.resources.clone() {
            resources.requests = container.allocated_resources.clone().or(resources.requests);
            reported.insert(&container.name, Some(resources));
        }
    }
    reported
}
