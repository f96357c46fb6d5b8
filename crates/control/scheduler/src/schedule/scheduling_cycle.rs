//! One attempt to schedule a pod. It finds a node, or else starts a preemption, and in that case or
//! if nothing helps it puts the pod among the unschedulable.

use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use plimsoll_api::Error;
use plimsoll_placement::objects::PodInfo;
use plimsoll_placement::{Diagnosis, EquivalenceClass, Preemption, QueueingHints, preempt};
use tokio::time::Instant;

use super::{Scheduler, WriteKind};
use crate::api::is_transient;
use crate::config::ProfileSettings;
use crate::queue::{QueueKey, SchedulingFailure};

/// The reason in the `PodScheduled` condition of a pod that fits nowhere.
const UNSCHEDULABLE: &str = "Unschedulable";
/// A pod that waits for its victims is retried after at most this long.
const MAX_VICTIM_WAIT_SECONDS: i64 = 3600;

impl<'a> Scheduler<'a> {
    pub(super) fn schedule_one(&mut self, key: QueueKey) {
        let Some(pending) = self.pending.get(&key) else {
            return;
        };
        let class = pending.class(&self.cache);
        if let Some(message) = self.queue.join_group(key, &class) {
            self.report_if_changed(key, UNSCHEDULABLE, message);
        } else if let Some(result) = self.placer.schedule_pod(&self.cache, &class) {
            let pod = &pending.pod;
            tracing::debug!("{}/{} goes to {}", pod.namespace(), pod.name, result.node);
            self.queue.remove(key);
            self.assume(key, result);
        } else {
            let pod = pending.pod.clone();
            self.handle_unschedulable(key, &pod, pending.profile, &class);
        }
    }

    fn handle_unschedulable(
        &mut self,
        key: QueueKey,
        pod: &Rc<PodInfo>,
        profile: &'a ProfileSettings,
        class: &EquivalenceClass,
    ) {
        self.metrics.values().unschedulable_attempts += 1;
        let nominated_before = self.cache.nominated_node(&pod.uid).cloned();
        let failure = self.diagnose_and_preempt(key, pod, profile, class);
        let message = failure.message.clone();
        tracing::debug!("{}/{} waits: {message}", pod.namespace(), pod.name);

        // The class is computed again, since a nominated pod has a class of its own.
        let Some(class) = self.pending.get(&key).map(|it| it.class(&self.cache)) else {
            return;
        };
        let mut to_report = self
            .queue
            .add_unschedulable(key, &class, failure, Instant::now());
        if nominated_before.as_ref() != self.cache.nominated_node(&pod.uid) {
            to_report.push(key);
        }
        for key in to_report {
            self.report(key, UNSCHEDULABLE, message.clone());
        }
    }

    /// kube-scheduler calls this step PostFilter.
    fn diagnose_and_preempt(
        &mut self,
        key: QueueKey,
        pod: &Rc<PodInfo>,
        profile: &'a ProfileSettings,
        class: &EquivalenceClass,
    ) -> SchedulingFailure {
        let diagnosis = Diagnosis::new(&self.cache, class);
        let mut message = diagnosis.to_string();
        let mut hints = diagnosis.hints();
        let mut retry_at = None;

        let now = Timestamp::now().as_second();
        let may_preempt = profile.plugins.preemption_enabled && diagnosis.has_nodes();
        match may_preempt.then(|| preempt(&self.cache, class, now)) {
            Some(Ok(preemption)) => {
                let wait = (preemption.retry_at - now).clamp(1, MAX_VICTIM_WAIT_SECONDS);
                retry_at = Some(Instant::now() + Duration::from_secs(wait as u64));
                hints.insert(QueueingHints::POD_REMOVED);
                self.start_preemption(key, pod, profile, preemption);
            }
            Some(Err(error)) => {
                message = format!("{message} preemption: {error}");
                self.cache.clear_nomination(&pod.uid);
            }
            None => self.cache.clear_nomination(&pod.uid),
        }
        SchedulingFailure {
            message: message.into(),
            hints,
            retry_at,
        }
    }

    /// Nominates the pod, and starts to delete its victims.
    fn start_preemption(
        &mut self,
        key: QueueKey,
        pod: &Rc<PodInfo>,
        profile: &'a ProfileSettings,
        preemption: Preemption,
    ) {
        for displaced in self.cache.assume_preemption(pod, &preemption) {
            if let Some(displaced) = self.pending_keys.get(&displaced.uid) {
                self.queue.retry(*displaced);
            }
        }
        if !preemption.victims.is_empty() {
            let mut values = self.metrics.values();
            values.preemptions += 1;
            values.victims += preemption.victims.len() as u64;
        }
        let api = self.api;
        for victim in preemption.victims {
            let pod = pod.clone();
            let node = preemption.node.clone();
            self.writes.start(WriteKind::Binding, async move {
                let outcome = api.preempt(profile.name(), &victim, &pod, &node).await;
                move |this: &mut Self| match outcome {
                    Err(error) if !error.is_not_found() => {
                        this.on_preemption_failed(key, &victim, &error);
                    }
                    _ => {}
                }
            });
        }
    }

    /// Schedules the preemptor again, so that it can choose other victims.
    fn on_preemption_failed(&mut self, preemptor: QueueKey, victim: &PodInfo, error: &Error) {
        tracing::warn!("can't preempt a pod: {error}");
        let refused_at = (!is_transient(error)).then(|| Timestamp::now().as_second());
        self.cache.deletion_failed(&victim.uid, refused_at);
        self.queue.retry(preemptor);
    }
}
