//! Tells a pod's owner why the pod has no node. A report sets the `PodScheduled` condition, and
//! raises the count of the pod's one FailedScheduling event.

use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use plimsoll_api::Error;
use plimsoll_placement::objects::UnscheduledCondition;
use tokio::time::Instant;

use super::{Scheduler, Timer, WriteKind};
use crate::api::{PodEvent, StatusUpdate, is_transient};
use crate::queue::QueueKey;

/// This is long enough for the watch to bring the pod's new version.
const RETRY_AFTER_CONFLICT: Duration = Duration::from_millis(200);
const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// A pod has at most one report in flight. If more come up meanwhile, only the last is written.
#[derive(Default)]
pub(super) struct ReportState {
    latest: Option<UnscheduledCondition>,
    /// Whether `latest` is still to be written.
    needs_write: bool,
    /// Whether the pod is in `unsent_reports`, or will be again when a write or a timer ends.
    is_in_progress: bool,
    /// The count of the FailedScheduling event, or 0 if this process hasn't written it.
    event_count: u32,
}

impl ReportState {
    /// Drops a report that isn't written yet, because the pod has found a node.
    pub fn cancel(&mut self) {
        self.latest = None;
        self.needs_write = false;
    }
}

impl Scheduler<'_> {
    /// Like [`Self::report`], unless the pod's latest report says the same.
    pub(super) fn report_if_changed(
        &mut self,
        key: QueueKey,
        reason: &'static str,
        message: Rc<str>,
    ) {
        let latest = self
            .pending
            .get(&key)
            .and_then(|it| it.report.latest.as_ref());
        if !latest.is_some_and(|latest| latest.reason == reason && latest.message == message) {
            self.report(key, reason, message);
        }
    }

    /// Queues a report for [`Self::send_reports`].
    pub(super) fn report(&mut self, key: QueueKey, reason: &'static str, message: Rc<str>) {
        let Some(state) = self.pending.get_mut(&key).map(|it| &mut it.report) else {
            return;
        };
        let reason = reason.into();
        state.latest = Some(UnscheduledCondition { reason, message });
        state.needs_write = true;
        if !state.is_in_progress {
            state.is_in_progress = true;
            self.unsent_reports.push_back(key);
        }
    }

    pub(super) fn send_reports(&mut self) {
        while self.writes.has_capacity(WriteKind::Status)
            && let Some(key) = self.unsent_reports.pop_front()
        {
            self.send_report(key);
        }
    }

    fn send_report(&mut self, key: QueueKey) {
        let Some(pending) = self.pending.get_mut(&key) else {
            return;
        };
        let needs_write = std::mem::take(&mut pending.report.needs_write);
        pending.report.is_in_progress = needs_write;
        let Some(condition) = pending.report.latest.clone().filter(|_| needs_write) else {
            return;
        };
        let in_api = &pending.unbound;
        let nominated_node = self.cache.nominated_node(&pending.pod.uid);
        let update = StatusUpdate {
            resource_version: in_api.resource_version.clone(),
            condition,
            nominated_node: nominated_node.map(|node| Box::from(&**node)),
            is_transition: in_api.condition.is_none(),
        };
        let status_differs = in_api.condition.as_deref() != Some(&update.condition)
            || in_api.nominated_node != update.nominated_node;

        let api = self.api;
        let pod = pending.pod.clone();
        let scheduler_name = pending.profile.name();
        let event_count = pending.report.event_count;
        let write = async move {
            if status_differs {
                api.set_unscheduled(&pod, &update).await?;
            }
            let event = PodEvent {
                scheduler_name,
                pod: &pod,
                time: Timestamp::now(),
                message: &update.condition.message,
            };
            // The condition is what matters, so an event that fails isn't written again.
            let new_count = api.events.record_failure(event, event_count).await;
            Ok(new_count.unwrap_or(event_count))
        };
        self.writes.start(WriteKind::Status, async move {
            let outcome = write.await;
            move |this: &mut Self| this.on_report_ended(key, outcome)
        });
    }

    /// Queues the pod again, at once or after a delay, in case another report has come up.
    fn on_report_ended(&mut self, key: QueueKey, outcome: Result<u32, Error>) {
        let Some(state) = self.pending.get_mut(&key).map(|it| &mut it.report) else {
            return;
        };
        match outcome {
            Ok(event_count) => state.event_count = event_count,
            Err(error) if error.is_conflict() || is_transient(&error) => {
                state.needs_write = state.latest.is_some();
                let delay = if error.is_conflict() {
                    RETRY_AFTER_CONFLICT
                } else {
                    RETRY_AFTER_FAILURE
                };
                self.timers
                    .insert((Instant::now() + delay, Timer::RetryReport(key)));
                return;
            }
            Err(error) if error.is_not_found() => {}
            Err(error) => {
                // The server's message names the pod. The warning leaves it out, so that the log
                // can fold the warnings for many pods into one line.
                tracing::debug!("{error}");
                let code = error.code().unwrap_or_default();
                tracing::warn!("can't say why a pod waits: the API server answers {code}");
            }
        }
        self.unsent_reports.push_back(key);
    }
}
