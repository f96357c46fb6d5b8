//! Decides what to do next for a pod, like kubelet's `computePodActions`.
//!
//! [`plan`] does no I/O and reads no clock. It asks for an action for as long as that is needed,
//! whether or not the action is under way. It decides in this order:
//!
//! 1. [`termination`]: whether the pod is to end, and by when.
//! 2. [`volumes`]: whether its volumes are to be kept up.
//! 3. [`containers`]: which sandboxes and containers to start, stop, resize and remove.
//!
//! [`plan_probes`] and [`should_delete_from_api`] are pure too. The worker calls them apart from
//! [`plan`], because probes and status writes go on while the runtime is away.

mod containers;
mod probes;
mod termination;
#[cfg(test)]
mod tests;
mod volumes;

use std::{collections::HashSet, time::Duration};

use jiff::Timestamp;
use plimsoll_node_pod::{PodExt, after};
use tokio::time::Instant;

pub use self::{
    probes::plan_probes,
    termination::{DEADLINE_EXCEEDED, DEADLINE_EXCEEDED_MESSAGE, should_delete_from_api},
    volumes::{VolumeAction, plan_volumes},
};
use super::{
    action::Action,
    api_status::ApiStatus,
    lifecycle::CrashBackOff,
    state::{PodState, Termination},
    wake_up::WakeUp,
};

/// All that a plan depends on.
pub struct PlanInputs<'a> {
    pub state: &'a PodState,
    /// The newest status that the API server is known to hold.
    pub api_status: Option<&'a ApiStatus>,
    /// The pod's `status.startTime`, from which `activeDeadlineSeconds` counts.
    pub start_time: Option<Timestamp>,
    /// Whether the runtime can give a pod a network of its own.
    pub is_network_ready: bool,
    /// The names of the containers whose start keeps failing. Later ones don't wait for them.
    pub failing_starts: &'a HashSet<&'a str>,
    /// The longest `CrashLoopBackOff`.
    pub max_back_off: Duration,
    /// The monotonic clock, for grace periods.
    pub now: Instant,
    /// The wall clock at the same moment, for the times that the runtime and the API record.
    pub wall_time: Timestamp,
}

/// What to do for a pod now.
#[derive(Debug, Default)]
pub struct PodPlan {
    /// Set if the pod is ending.
    pub termination: Option<Termination>,
    /// Whether this plan ends the pod because its `activeDeadlineSeconds` have passed.
    pub deadline_exceeded: bool,
    pub volumes: Option<VolumeAction>,
    pub actions: Vec<Action>,
    /// The containers whose stop begins with this plan.
    pub new_stops: Vec<NewStop>,
    /// The containers that are in `CrashLoopBackOff`, by name.
    pub back_offs: Vec<(String, CrashBackOff)>,
    /// Whether the pod needs a sandbox, and can't have one until the node's network is ready.
    pub waits_for_network: bool,
    /// When to plan again even if nothing happens.
    pub wake_up: WakeUp,
}

/// A container whose grace period begins now.
#[derive(Debug)]
pub struct NewStop {
    pub id: String,
    pub name: String,
    /// The message of its `Killing` event.
    pub message: String,
}

pub fn plan(inputs: &PlanInputs) -> PodPlan {
    let mut plan = PodPlan::default();
    termination::plan_termination(inputs, &mut plan);
    let is_terminating = plan.termination.is_some();
    plan.volumes = plan_volumes(inputs.state, inputs.api_status, is_terminating);
    plan.waits_for_network =
        !is_terminating && !inputs.has_network() && inputs.state.observed.ready_sandbox().is_none();
    containers::plan_containers(inputs, &mut plan);
    plan
}

impl PlanInputs<'_> {
    fn has_network(&self) -> bool {
        self.is_network_ready || self.state.pod().on_host_network()
    }

    /// The instant at which the wall clock will show `time`.
    fn instant_at(&self, time: Timestamp) -> Instant {
        let wait = Duration::try_from(time.duration_since(self.wall_time)).unwrap_or_default();
        after(self.now, wait)
    }
}

impl PodPlan {
    /// Records the plan's decisions in the state from which the next plan is made.
    pub fn record_in(&self, state: &mut PodState, now: Instant) {
        state.termination.clone_from(&self.termination);
        state.back_offs.clone_from(&self.back_offs);
        if let Some(action) = self.volumes {
            action.record_in(state);
        }
        for stop in &self.new_stops {
            if let Some(tracked) = state.observed.tracked_mut(&stop.id) {
                tracked.stopping_since = Some(now);
            }
        }
    }
}
