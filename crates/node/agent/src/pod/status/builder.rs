//! The inputs of a pod's status, and the answers that its several parts share.

use std::{collections::HashMap, sync::LazyLock};

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{ContainerState, ContainerStatus, PodStatus},
    apimachinery::pkg::apis::meta::v1::Time,
};
use plimsoll_model::PodPhase;
use plimsoll_node_pod::{ContainerKind, PodContainer, PodExt, downward::Addresses};

use crate::{
    pod::{
        action::ActionFailure,
        api_status::{ApiStatus, container_statuses, reported_terminal_phase},
        desired::{KillRequest, PendingReason},
        lifecycle::Lifecycle,
        observe::termination_message,
        state::{PodState, TerminationStage},
    },
    spec::support,
};

/// All that a pod's status depends on.
pub struct StatusInputs<'a> {
    pub state: &'a PodState,
    /// The last status that was computed, for the times that must not move.
    pub previous: &'a PodStatus,
    /// The status in the API, for the parts that others own.
    pub api_status: Option<&'a ApiStatus>,
    /// Why containers, by name, aren't starting. The first reason for each counts.
    pub waiting: &'a [(String, ActionFailure)],
    /// Why the last resize failed.
    pub resize_error: Option<&'a str>,
    pub addresses: Addresses,
    /// The prefix of container IDs, such as `containerd`.
    pub runtime_name: &'a str,
    /// Whether the runtime can make mounts recursively read-only.
    pub has_recursive_read_only: bool,
    pub now: Timestamp,
}

/// What follows from the inputs for the pod as a whole. It is worked out once, since a pod may have
/// thousands of containers.
pub struct StatusBuilder<'a> {
    pub inputs: &'a StatusInputs<'a>,
    pub lifecycle: Lifecycle<'a>,
    /// The status in the API, or an empty one.
    pub api: &'a PodStatus,
    /// Set once the pod has ended and its resources are free, or once the API says that it has.
    pub terminal_phase: Option<PodPhase>,
    /// Set if the node ended the pod.
    pub kill: Option<&'a KillRequest>,
    pub waiting_for_resources: Option<&'a PendingReason>,
    is_initialised: bool,
    pub max_message_bytes: usize,
    /// By container.
    pub waiting: HashMap<&'a str, &'a ActionFailure>,
    /// By container.
    pub previous: HashMap<&'a str, &'a ContainerStatus>,
}

impl<'a> StatusBuilder<'a> {
    pub fn new(inputs: &'a StatusInputs) -> Self {
        static EMPTY: LazyLock<PodStatus> = LazyLock::new(PodStatus::default);
        let state = inputs.state;
        let lifecycle = state.lifecycle();
        let kill = state
            .termination
            .as_ref()
            .and_then(|termination| termination.cause.as_ref());
        let own_terminal_phase =
            state
                .has_reached(TerminationStage::Released)
                .then(|| match kill {
                    Some(_) => PodPhase::Failed,
                    None => lifecycle.terminal_phase(),
                });
        let waiting = inputs.waiting.iter().rev();
        let previous = container_statuses(inputs.previous);
        Self {
            inputs,
            lifecycle,
            api: inputs.api_status.map_or(&EMPTY, |api| &api.status),
            terminal_phase: reported_terminal_phase(state.pod(), inputs.api_status)
                .or(own_terminal_phase),
            kill,
            waiting_for_resources: (state.desired.waiting_for_resources.as_ref())
                .filter(|_| state.termination.is_none()),
            is_initialised: lifecycle.was_initialised(),
            max_message_bytes: termination_message::max_bytes(state.pod()),
            waiting: waiting
                .map(|(name, failure)| (name.as_str(), failure))
                .collect(),
            previous: previous.map(|own| (&*own.name, own)).collect(),
        }
    }

    /// Whether a container that never ran shows as terminated once the pod has ended. The others go
    /// on showing as waiting, as under kubelet.
    pub fn was_due(&self, container: &PodContainer) -> bool {
        match container.kind {
            ContainerKind::Regular => self.is_initialised,
            ContainerKind::Init | ContainerKind::Sidecar => {
                self.lifecycle.pod.container_names().next() == Some(container.name())
            }
            ContainerKind::Ephemeral => false,
        }
    }

    /// Why the container couldn't start when it was last tried, if it isn't being tried now: the
    /// node has ended the pod, or a new ephemeral container waits for a volume.
    pub fn last_obstacle(&self, container: &PodContainer) -> Option<ContainerState> {
        let state = self.inputs.state;
        let is_held_up = state.termination.is_none()
            && state.observed.ready_sandbox().is_some()
            && !state.volumes.is_ready_for_containers(state.pod());
        let previous = self.previous.get(container.name())?.state.as_ref()?;
        let has_cause = previous.waiting.as_ref()?.message.is_some();
        (has_cause && (self.kill.is_some() || is_held_up)).then(|| previous.clone())
    }

    /// Whether the node refused the pod before it had shown anything of its containers.
    pub fn is_rejected(&self) -> bool {
        let state = self.inputs.state;
        state.desired.kill.is_some()
            && !state.desired.admitted
            && state.observed.sandboxes.is_empty()
            && self.api.container_statuses.is_none()
    }

    /// The terminal phase that the conditions give as their reason. Those of a pod that is deleted
    /// while it is pending go on naming its containers.
    pub fn phase_in_conditions(&self) -> Option<PodPhase> {
        self.terminal_phase.filter(|_| {
            self.kill.is_some()
                || self.lifecycle.pod.metadata.deletion_timestamp.is_none()
                || self.lifecycle.all_regular_containers_have_run()
                || self.lifecycle.has_failed_to_initialise()
        })
    }

    /// The reason and message of what keeps the whole pod from starting.
    pub fn blocker(&self) -> Option<(&'static str, &'a str)> {
        let state = self.inputs.state;
        let on_runtime = (self.inputs.waiting.last())
            .map(|(_, failure)| failure)
            .filter(|it| it.reason == support::REASON && state.observed.ready_sandbox().is_none())
            .map(|failure| &failure.message);
        match (
            state.unsupported.as_ref().or(on_runtime),
            self.waiting_for_resources,
        ) {
            (Some(message), _) => Some((support::REASON, message)),
            (None, Some(pending)) => Some((pending.reason, &pending.message)),
            (None, None) => None,
        }
    }
}

/// The API keeps whole seconds.
pub fn to_api_time(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

/// The API leaves an empty list out.
pub fn non_empty<T>(list: Vec<T>) -> Option<Vec<T>> {
    (!list.is_empty()).then_some(list)
}

/// The API leaves an empty string out.
pub fn non_empty_text(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}
