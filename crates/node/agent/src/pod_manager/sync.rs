//! Brings pods' workers in line with their sources, and admits the pods that are new.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use plimsoll_base::task::publish;
use plimsoll_model::{Uid, fit::PodDemand};
use plimsoll_node_pod::PodExt;
use plimsoll_topology::AllocationError;

use super::{
    admission::{AdmissionDecision, Rejection},
    manager::PodManager,
    resize::{self, ResizeProgress},
};
use crate::{
    node::LocalNode,
    pod::{DesiredPod, KillRequest, PendingReason, reported_terminal_phase},
};

/// The admission waits in the [`super::queue`].
struct Postponed;

impl PodManager {
    pub(super) fn sync_all(&mut self) {
        let with_worker = self.workers.iter().map(|(uid, _)| uid);
        let removed = with_worker.filter(|uid| self.config.pod(uid).is_none());
        self.sync(self.config.uids().chain(removed).cloned().collect());
    }

    /// Tries again for the pods that wait for room.
    pub(super) fn sync_waiting(&mut self) {
        self.sync(self.waiting.iter().cloned().collect());
    }

    pub(super) fn sync(&mut self, uids: Vec<Uid>) {
        self.sync_batch(uids, None);
    }

    /// `fresh` is the node as read straight from the API server since these pods came.
    pub(super) fn sync_batch(&mut self, mut uids: Vec<Uid>, fresh: Option<&LocalNode>) {
        // Removed pods come first, then those that run already, then static pods, then other
        // critical pods, for which room may just have been made, and then the oldest.
        uids.sort_by_cached_key(|uid| {
            let pod = self.config.pod(uid)?;
            let created_at = pod.metadata.creation_timestamp.clone();
            Some((
                !self.was_admitted(uid),
                !pod.is_static(),
                !pod.is_critical(),
                created_at,
            ))
        });
        let was_blocked = self.queue.is_blocked();
        let mut postponed = Vec::new();
        for uid in &uids {
            if self.sync_pod(uid, fresh).is_err() {
                postponed.push(uid.clone());
            }
        }
        self.resources.reallocate();

        // Resizes come last, since only now do all the pods that run hold their room.
        let mut has_resized = false;
        for uid in uids {
            match self.resize(&uid) {
                ResizeProgress::Unchanged => {}
                ResizeProgress::Granted => has_resized = true,
                ResizeProgress::Postponed => postponed.push(uid),
            }
        }
        if was_blocked {
            self.queue.push_back(postponed);
        } else if self.queue.is_blocked() {
            self.queue.push_front(postponed);
        }
        if has_resized {
            // A pod that shrank may have made room.
            self.sync_waiting();
        }
        self.workers.publish_burstable_cpu();
    }

    /// Whether an earlier agent admitted the pod. That stands, whatever has changed on the node
    /// since.
    fn was_admitted(&self, uid: &Uid) -> bool {
        let api_status = self.config.own_api_status(uid);
        self.inherited.in_runtime.contains_key(uid)
            || api_status.is_some_and(|api| api.status.start_time.is_some())
    }

    fn sync_pod(&mut self, uid: &Uid, fresh: Option<&LocalNode>) -> Result<(), Postponed> {
        let Some(pod) = self.config.pod(uid).cloned() else {
            self.waiting.remove(uid);
            self.workers.mark_removed(uid);
            return Ok(());
        };
        let entry = self.workers.get(uid);
        let mut desired = entry
            .map(|entry| entry.desired.borrow().clone())
            .unwrap_or_default();
        if desired.removed {
            // The pod has come back, and gets a new worker once the old one has finished.
            return Ok(());
        }
        desired.api_status = self.config.api_status(uid).cloned();
        let allocated = resize::with_allocated_resources(&pod, &desired);
        if allocated != desired.pod {
            desired.pod = allocated;
        }

        let has_ended = reported_terminal_phase(&pod, desired.api_status.as_deref()).is_some();
        let mut admission = Ok(());
        if !desired.admitted && desired.kill.is_none() {
            admission = self.admit(&pod, has_ended, &mut desired, fresh);
        }

        let demand = || (desired.admitted && !has_ended).then(|| PodDemand::of(desired.pod.spec()));
        match self.workers.get_mut(uid) {
            Some(entry) => {
                if entry.demand.is_none() && !entry.is_released {
                    entry.demand = demand();
                }
                publish(&entry.desired, desired);
            }
            None if admission.is_ok() => {
                let demand = demand();
                self.workers.spawn(desired, demand);
            }
            None => {}
        }
        admission
    }

    /// Decides on a pod that is neither admitted nor rejected yet, and records that in `desired`.
    fn admit(
        &mut self,
        pod: &Arc<Pod>,
        has_ended: bool,
        desired: &mut DesiredPod,
        fresh: Option<&LocalNode>,
    ) -> Result<(), Postponed> {
        let uid = pod.uid();
        let was_admitted = self.was_admitted(&uid);
        // A pod that has ended or is being deleted needs its worker only to clean up.
        if was_admitted || has_ended || pod.metadata.deletion_timestamp.is_some() {
            if was_admitted && !has_ended {
                self.resources.adopt(&desired.pod);
            }
            self.waiting.remove(&uid);
            desired.admitted = true;
            desired.waiting_for_resources = None;
            return Ok(());
        }

        if self.queue.is_blocked() {
            return Err(Postponed);
        }
        let Some(decision) = self.admitter.decide(pod, &self.workers.others(&uid), fresh) else {
            self.queue.request_node_read();
            return Err(Postponed);
        };
        self.waiting.remove(&uid);
        match decision {
            AdmissionDecision::Admit => match self.resources.admit(&desired.pod) {
                Ok(()) => {
                    desired.admitted = true;
                    desired.waiting_for_resources = None;
                }
                Err(error) => self.wait_for_resources(&error, desired),
            },
            AdmissionDecision::Wait => {
                self.waiting.insert(uid);
            }
            // No pod gives way to one that couldn't start even then.
            AdmissionDecision::Preempt(victims) => match self.resources.dry_run_admit(&desired.pod)
            {
                Ok(()) => {
                    self.waiting.insert(uid);
                    for victim in &victims {
                        self.preempt(victim);
                    }
                }
                Err(error) => self.wait_for_resources(&error, desired),
            },
            AdmissionDecision::Reject(Rejection { reason, message }) => {
                self.events(pod).warning(reason.clone(), message.clone());
                let message = format!("Pod was rejected: {message}");
                desired.kill = Some(KillRequest {
                    reason,
                    message,
                    grace_period: None,
                    is_disruption: false,
                });
            }
        }
        Ok(())
    }

    /// A pod that can't have its exclusive CPUs, memory or devices waits rather than fails. Its
    /// controller would only replace a failed one with another like it.
    fn wait_for_resources(&mut self, error: &AllocationError, desired: &mut DesiredPod) {
        let pending = PendingReason {
            reason: error.reason(),
            message: error.to_string(),
        };
        if pending.is_news_after(desired.waiting_for_resources.as_ref()) {
            self.events(&desired.pod)
                .warning(pending.reason, pending.message.clone());
        }
        self.waiting.insert(desired.pod.uid());
        desired.waiting_for_resources = Some(pending);
    }

    fn preempt(&self, uid: &Uid) {
        const REASON: &str = "Preempting";
        const MESSAGE: &str = "Preempted in order to admit critical pod";
        if let Some(entry) = self.workers.get(uid) {
            self.events(&entry.desired.borrow().pod)
                .warning(REASON, MESSAGE.into());
        }
        let request = KillRequest {
            reason: REASON.into(),
            message: MESSAGE.into(),
            grace_period: None,
            is_disruption: true,
        };
        self.workers.kill(uid, request);
    }
}
