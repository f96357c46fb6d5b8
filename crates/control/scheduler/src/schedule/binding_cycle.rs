//! Takes a pod from a chosen node to being bound: it assumes the pod, binds its volumes, waits for
//! them, and sends the binding.
//!
//! The cache counts an assumed pod on its node from the start. The pod is taken off again only when
//! it is certain that the binding didn't happen, or when the node no longer allows the pod.

use std::rc::Rc;

use futures::future::try_join_all;
use jiff::Timestamp;
use plimsoll_api::Error;
use plimsoll_placement::objects::PodInfo;
use plimsoll_placement::{ScheduleResult, VolumeBinding, VolumeBindingError};
use tokio::time::Instant;

use super::{PendingPod, Scheduler, Timer, WriteKind};
use crate::api::{EventKind, PodEvent, is_transient, may_have_succeeded};
use crate::config::ProfileSettings;
use crate::queue::QueueKey;

/// The reason in the `PodScheduled` condition of a pod whose binding has failed.
const SCHEDULER_ERROR: &str = "SchedulerError";

/// What the cache assumes of a pod that the API doesn't show as bound yet.
pub(super) struct Assumption {
    node: Rc<str>,
    pub volume_bindings: Vec<VolumeBinding>,
    /// Whether a binding has failed without a clear refusal, so the pod may be on the node already.
    may_be_bound: bool,
}

/// A Scheduled event that is still to be written.
pub(super) struct ScheduledEvent<'a> {
    profile: &'a ProfileSettings,
    pod: Rc<PodInfo>,
    node: Rc<str>,
    time: Timestamp,
}

impl<'a> Scheduler<'a> {
    /// Counts the pod on its node, and starts its binding cycle.
    pub(super) fn assume(&mut self, key: QueueKey, result: ScheduleResult) {
        let Some(pending) = self.pending.get_mut(&key) else {
            return;
        };
        self.cache.put_pod(pending.pod.clone(), &result.node);
        self.cache
            .assume_volumes(&result.volume_bindings, &result.node);
        pending.report.cancel();
        pending.assumption = Some(Box::new(Assumption {
            node: result.node.clone(),
            volume_bindings: result.volume_bindings.clone(),
            may_be_bound: false,
        }));
        if result.volume_bindings.is_empty() {
            self.bind(key);
        } else {
            self.bind_volumes(key, result);
        }
    }

    fn bind_volumes(&mut self, key: QueueKey, result: ScheduleResult) {
        let api = self.api;
        self.writes.start(WriteKind::Binding, async move {
            let bindings = result.volume_bindings.iter();
            let outcome = try_join_all(bindings.map(|it| api.bind_volume(it, &result.node))).await;
            move |this: &mut Self| match outcome {
                Ok(_) => this.await_volumes(key),
                Err(error) => this.on_volume_binding_failed(key, &error),
            }
        });
    }

    fn await_volumes(&mut self, key: QueueKey) {
        let Some(pending) = self.pending.get(&key) else {
            return;
        };
        let deadline = Instant::now() + pending.profile.volume_bind_timeout;
        self.awaiting_volumes.insert(key, deadline);
        self.timers.insert((deadline, Timer::CheckVolumes(key)));
        self.check_volumes(key);
    }

    /// Binds a pod that waits for its claims once they are all bound, or gives up on it.
    pub(super) fn check_volumes(&mut self, key: QueueKey) {
        let Some(&deadline) = self.awaiting_volumes.get(&key) else {
            return;
        };
        let Some(assumption) = self.pending.get(&key).and_then(|it| it.assumption.as_ref()) else {
            return;
        };
        let mut all_are_bound = true;
        for binding in &assumption.volume_bindings {
            let cause = match self.cache.check_volume_binding(binding, &assumption.node) {
                Ok(true) => continue,
                Ok(false) if Instant::now() < deadline => {
                    all_are_bound = false;
                    continue;
                }
                Ok(false) => VolumeBindingError::TimedOut {
                    claim: binding.claim.clone(),
                },
                Err(error) => error,
            };
            return self.on_volume_binding_failed(key, &cause);
        }
        if all_are_bound {
            self.awaiting_volumes.remove(&key);
            self.bind(key);
        }
    }

    fn on_volume_binding_failed(&mut self, key: QueueKey, cause: &dyn std::error::Error) {
        self.forget(key);
        self.back_off(key);
        self.report_error(key, format!("binding volumes: {cause}"));
    }

    fn bind(&mut self, key: QueueKey) {
        let Some(pending) = self.pending.get(&key) else {
            return;
        };
        let Some(assumption) = &pending.assumption else {
            return;
        };
        // The watch may show the pod as bound, and so remove `pending`, before the answer comes.
        let pod = pending.pod.clone();
        let node = assumption.node.clone();
        let profile = pending.profile;
        let queued_at = pending.queued_at;
        let api = self.api;
        self.writes.start(WriteKind::Binding, async move {
            let outcome = api.bind(&pod, &node).await;
            move |this: &mut Self| match outcome {
                Ok(()) => this.record_scheduled(profile, pod, node, queued_at),
                Err(error) => this.on_binding_failed(key, &error),
            }
        });
    }

    fn on_binding_failed(&mut self, key: QueueKey, error: &Error) {
        let pending = self.pending.get_mut(&key);
        let Some(assumption) = pending.and_then(|it| it.assumption.as_mut()) else {
            return;
        };
        assumption.may_be_bound |= may_have_succeeded(error);
        // The watch will show such a pod as deleted or bound before its backoff has ended.
        let is_gone_or_bound = error.is_not_found() || error.is_conflict();
        let keeps_node = is_transient(error) || (is_gone_or_bound && assumption.may_be_bound);
        if !keeps_node {
            self.forget(key);
        }
        self.back_off(key);
        if !is_gone_or_bound {
            self.report_error(key, format!("binding: {error}"));
        }
    }

    /// A pod that is still assumed sends its binding again. Any other is scheduled anew.
    pub(super) fn retry_after_backoff(&mut self, key: QueueKey) {
        let Some(pending) = self.pending.get(&key) else {
            return;
        };
        let Some(assumption) = &pending.assumption else {
            return self.queue.activate(key);
        };
        if self
            .cache
            .node_still_allows(&pending.class(&self.cache), &assumption.node)
        {
            self.bind(key);
        } else {
            self.forget(key);
            self.back_off(key);
        }
    }

    /// Ends the binding cycle of a pod that the API shows on `node`.
    pub(super) fn finish_binding(
        &mut self,
        pending: PendingPod<'a>,
        node: &str,
        was_backing_off: bool,
    ) {
        let Some(assumption) = pending.assumption else {
            return;
        };
        if *assumption.node != *node {
            self.cache
                .revert_assumed_volumes(&assumption.volume_bindings);
        } else if assumption.may_be_bound && was_backing_off {
            // The binding that seemed to fail has succeeded, and no answer will say so.
            self.record_scheduled(
                pending.profile,
                pending.pod,
                assumption.node,
                pending.queued_at,
            );
        }
    }

    /// Takes an assumed pod off its node, and frees the volumes that were chosen for it.
    fn forget(&mut self, key: QueueKey) {
        let Some(pending) = self.pending.get_mut(&key) else {
            return;
        };
        self.cache.remove_pod(&pending.pod.uid);
        if let Some(assumption) = pending.assumption.take() {
            self.cache
                .revert_assumed_volumes(&assumption.volume_bindings);
        }
        self.awaiting_volumes.remove(&key);
    }

    fn back_off(&mut self, key: QueueKey) {
        if let Some(pending) = self.pending.get_mut(&key) {
            pending.failed_bindings += 1;
            self.queue
                .add_backoff(key, pending.failed_bindings, Instant::now());
        }
    }

    fn report_error(&mut self, key: QueueKey, message: String) {
        self.metrics.values().failed_attempts += 1;
        self.report_if_changed(key, SCHEDULER_ERROR, message.into());
    }

    fn record_scheduled(
        &mut self,
        profile: &'a ProfileSettings,
        pod: Rc<PodInfo>,
        node: Rc<str>,
        queued_at: Instant,
    ) {
        self.metrics.values().record_scheduled(queued_at.elapsed());
        self.unsent_events.push_back(ScheduledEvent {
            profile,
            pod,
            node,
            time: Timestamp::now(),
        });
    }

    pub(super) fn send_scheduled_events(&mut self) {
        let api = self.api;
        while self.writes.has_capacity(WriteKind::Event)
            && let Some(scheduled) = self.unsent_events.pop_front()
        {
            self.writes.start(WriteKind::Event, async move {
                let ScheduledEvent { pod, node, .. } = &scheduled;
                let namespace = pod.namespace();
                let event = PodEvent {
                    scheduler_name: scheduled.profile.name(),
                    pod,
                    time: scheduled.time,
                    message: &format!("Successfully assigned {namespace}/{} to {node}", pod.name),
                };
                api.events.record(EventKind::SCHEDULED, event).await;
                |_: &mut Self| {}
            });
        }
    }
}
