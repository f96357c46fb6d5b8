//! What one action knows about its pod, and how it reports a failure.

use std::{fmt::Display, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use plimsoll_node_pod::{PodContainer, PodEvents, PodExt, downward::Addresses};
use plimsoll_node_stats::PodStartTimer;
use tokio_util::sync::CancellationToken;

use crate::pod::{
    action::{ActionError, ActionFailure},
    observed::ObservedPod,
};

/// The reason of the events about something that couldn't be removed.
pub const FAILED_CLEAN_UP: &str = "FailedCleanUp";

/// The pod as it was when an action began.
pub struct ActionTask {
    /// Records events about the action's container, or about the pod if the action has none.
    pub events: PodEvents,
    pub observed: Arc<ObservedPod>,
    pub addresses: Addresses,
    /// Ends the parts of the action that only wait: pulls, hooks and grace periods.
    pub cancel: CancellationToken,
    pub start_timer: PodStartTimer,
}

impl ActionTask {
    pub(super) fn pod(&self) -> &Arc<Pod> {
        self.events.pod()
    }

    pub(super) fn container(&self, name: &str) -> Result<PodContainer<'_>, ActionError> {
        self.pod().container(name).ok_or(ActionError::Cancelled)
    }

    pub(super) async fn unless_cancelled<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> Result<T, ActionError> {
        self.cancel
            .run_until_cancelled(work)
            .await
            .ok_or(ActionError::Cancelled)
    }

    pub(super) fn check_not_cancelled(&self) -> Result<(), ActionError> {
        if self.cancel.is_cancelled() {
            return Err(ActionError::Cancelled);
        }
        Ok(())
    }

    /// Records a warning event with this reason, and fails the action so that it is tried again.
    pub(super) fn fail(
        &self,
        reason: &'static str,
        summary: &str,
        error: impl Display,
    ) -> ActionError {
        self.events.warning(reason, format!("{summary}: {error}"));
        ActionFailure::new(reason, error).into()
    }

    /// Fails a start as kubelet does: with a `Failed` event, and `reason` in the waiting state.
    pub(super) fn fail_start(&self, reason: &'static str, error: impl Display) -> ActionError {
        let failure = ActionFailure::new(reason, error);
        self.events
            .warning("Failed", format!("Error: {}", failure.message));
        failure.into()
    }
}
