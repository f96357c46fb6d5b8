//! The actions that a plan can ask for, and how one can end.

use std::time::Duration;

use tokio::time::Instant;

use crate::spec::resources::ResourceAllocation;

const MAX_MESSAGE_BYTES: usize = 4096;

/// The reason of a [`ActionFailure`] that means that the postStart hook ran and failed.
pub const POST_START_HOOK_ERROR: &str = "PostStartHookError";

/// One step towards a pod's desired state. `name` is a container's name in the spec, and `id` is
/// the runtime's ID of a sandbox or of one run of a container.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    RunSandbox {
        attempt: u32,
        /// The size of the pod's cgroup.
        size: ResourceAllocation,
    },
    StopSandbox {
        id: String,
    },
    RemoveSandbox {
        id: String,
    },
    StartContainer(ContainerStart),
    RunPostStartHook {
        name: String,
        id: String,
    },
    RunPreStopHook {
        name: String,
        id: String,
        kill_at: Instant,
    },
    StopContainer {
        name: String,
        id: String,
        grace_period: GracePeriod,
    },
    RemoveContainer {
        name: String,
        id: String,
    },
    /// Gives the pod's cgroup and these running containers, by ID, their sizes.
    Resize {
        pod: ResourceAllocation,
        containers: Vec<(String, ResourceAllocation)>,
    },
    /// Removes the volumes and the cgroup of a pod whose containers have all stopped.
    ReleaseResources,
    /// Removes the pod's logs and its folder.
    RemoveFiles,
}

/// How long a container has between its stop signal and the kill.
///
/// It holds an end rather than a length, so that each plan asks for the same action as time passes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GracePeriod {
    pub ends_at: Instant,
    /// The container gets this long even if `ends_at` is nearer, or has passed.
    pub minimum: Duration,
}

impl GracePeriod {
    /// The timeout to send to the runtime with a stop that begins at `now`.
    pub fn remaining(self, now: Instant) -> Duration {
        self.ends_at
            .saturating_duration_since(now)
            .max(self.minimum)
    }
}

/// The next run of a container.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ContainerStart {
    pub name: String,
    pub image: String,
    /// The restart count.
    pub attempt: u32,
    /// How many short runs came straight before this one.
    pub crashes: u32,
    /// The ID of a container that was created earlier, and only needs starting.
    pub created: Option<String>,
}

impl Action {
    /// The name of the container that the action is about, if it is about one.
    pub fn container(&self) -> Option<&str> {
        match self {
            Self::StartContainer(ContainerStart { name, .. })
            | Self::RunPostStartHook { name, .. }
            | Self::RunPreStopHook { name, .. }
            | Self::StopContainer { name, .. }
            | Self::RemoveContainer { name, .. } => Some(name),
            _ => None,
        }
    }

    /// Whether it may start, stop or remove something, so that the pod must be observed again.
    pub fn needs_new_observation(&self) -> bool {
        !matches!(
            self,
            Self::Resize { .. } | Self::ReleaseResources | Self::RemoveFiles
        )
    }
}

/// How an action ended.
pub struct ActionOutcome {
    pub result: Result<(), ActionError>,
    /// The ID of the container about whose start the runtime gave a final answer, good or bad.
    pub answered_start: Option<String>,
}

/// Why an action didn't succeed.
#[derive(Debug)]
pub enum ActionError {
    /// It gave up on request or was cut short, which is no failure.
    Cancelled,
    Failed(ActionFailure),
}

impl From<ActionFailure> for ActionError {
    fn from(failure: ActionFailure) -> Self {
        Self::Failed(failure)
    }
}

impl ActionOutcome {
    pub fn failure(&self) -> Option<&ActionFailure> {
        match &self.result {
            Err(ActionError::Failed(failure)) => Some(failure),
            _ => None,
        }
    }
}

/// Why an action failed, in the words of a container's waiting state.
#[derive(Clone, Debug, PartialEq)]
pub struct ActionFailure {
    pub reason: &'static str,
    pub message: String,
    /// The image that couldn't be had, if that was a volume's rather than the container's own.
    pub volume_image: Option<String>,
}

impl ActionFailure {
    pub fn new(reason: &'static str, message: impl ToString) -> Self {
        Self {
            reason,
            message: truncate_message(&message.to_string()).into(),
            volume_image: None,
        }
    }
}

/// Cuts an error's text short for a pod's status. The text may quote a field of any length, and the
/// pod must still fit in etcd.
pub fn truncate_message(message: &str) -> &str {
    let end = message.floor_char_boundary(MAX_MESSAGE_BYTES);
    message.split_at(end).0
}
