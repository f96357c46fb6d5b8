//! Decides when a pod's volumes, and the ConfigMaps and Secrets behind its variables, are kept up:
//! from its admission for as long as a container may still need them.

use crate::pod::{
    api_status::ApiStatus,
    state::{PodState, VolumeTaskState},
};

/// What to do with the task that sets up the pod's volumes and keeps their content current.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VolumeAction {
    Start,
    /// Give the running task the pod's latest version.
    Update,
    Stop,
}

/// The part of [`super::plan`] that doesn't need a fresh observation. A worker also asks for it
/// alone, so that a new pod's volumes are set up while the runtime is still being asked.
pub fn plan_volumes(
    state: &PodState,
    api_status: Option<&ApiStatus>,
    is_terminating: bool,
) -> Option<VolumeAction> {
    let is_ending = is_terminating || state.desired.is_termination_requested(api_status);
    // Containers that run keep getting their tokens, even if no other may start.
    let may_start = !is_ending && state.unsupported.is_none();
    let are_needed = state.desired.admitted
        && !state.has_unsupported_claim
        && (may_start || state.observed.has_live_runs());
    // A pod that has run before may have finished, and must not get its volumes back. Only the
    // runtime can tell.
    let is_new = api_status.is_some_and(|api| api.status.start_time.is_none());
    match state.volumes.task {
        VolumeTaskState::Stopped if are_needed && (state.has_observed || is_new) => {
            Some(VolumeAction::Start)
        }
        VolumeTaskState::Running if are_needed => Some(VolumeAction::Update),
        VolumeTaskState::Running => Some(VolumeAction::Stop),
        VolumeTaskState::Stopped | VolumeTaskState::Stopping => None,
    }
}

impl VolumeAction {
    pub fn record_in(self, state: &mut PodState) {
        state.volumes.task = match self {
            Self::Start | Self::Update => VolumeTaskState::Running,
            Self::Stop => VolumeTaskState::Stopping,
        };
    }
}
