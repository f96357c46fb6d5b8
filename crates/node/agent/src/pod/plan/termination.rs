//! Decides whether a pod is to end, why, when its containers are killed, and when it is deleted
//! from the API.

use std::time::Duration;

use plimsoll_node_pod::{PodExt, after, seconds};

use super::{PlanInputs, PodPlan};
use crate::pod::{
    desired::KillRequest,
    state::{PodState, Termination, TerminationStage},
};

pub const DEADLINE_EXCEEDED: &str = "DeadlineExceeded";
pub const DEADLINE_EXCEEDED_MESSAGE: &str =
    "Pod was active on the node longer than the specified deadline";

/// Even a pod that is deleted by force has this long for its preStop hooks, as under kubelet.
const MIN_GRACE_PERIOD: Duration = Duration::from_secs(1);

pub(super) fn plan_termination(inputs: &PlanInputs, plan: &mut PodPlan) {
    let state = inputs.state;
    let pod = state.pod();
    let is_requested = state.desired.is_termination_requested(inputs.api_status);
    // An orphan has no containers in its spec, which doesn't make it finished.
    let is_finished = state.lifecycle().is_finished() && pod.container_names().next().is_some();

    // A static pod runs again if the shutdown that ended it was called off.
    let ongoing = state.termination.clone().filter(|termination| {
        !(pod.is_static() && !is_requested && is_completed_disruption(termination))
    });

    let mut kill = state.desired.kill.clone();
    if ongoing.is_none()
        && !is_finished
        && let Some(deadline) = active_deadline(inputs)
    {
        match deadline {
            ActiveDeadline::Ahead(left) => plan.wake_up.no_later_than(after(inputs.now, left)),
            ActiveDeadline::Passed if is_requested => {}
            ActiveDeadline::Passed => {
                plan.deadline_exceeded = true;
                kill = Some(KillRequest {
                    reason: DEADLINE_EXCEEDED.into(),
                    message: DEADLINE_EXCEEDED_MESSAGE.into(),
                    grace_period: None,
                    is_disruption: false,
                });
            }
        }
    }
    if ongoing.is_none() && !is_finished && !is_requested && kill.is_none() {
        return;
    }

    // A lost sandbox's containers are stopped alike, whether or not the pod ends with it.
    let has_only_lost_sandbox =
        !is_requested && kill.is_none() && state.observed.ready_sandbox().is_none();
    let own_grace_period = match has_only_lost_sandbox {
        true => pod.grace_period(),
        false => pod.grace_period().max(MIN_GRACE_PERIOD),
    };
    let grace_period = kill
        .as_ref()
        .and_then(|kill| kill.grace_period)
        .map_or(own_grace_period, |limit| limit.min(own_grace_period));
    let kill_at = after(inputs.now, grace_period);
    let termination = match ongoing {
        // A later request can bring the kill forward, but never postpones it or changes its cause.
        Some(ongoing) => Termination {
            kill_at: ongoing.kill_at.min(kill_at),
            ..ongoing
        },
        None => Termination {
            kill_at,
            // A pod that has finished by itself keeps its own result.
            cause: kill.filter(|_| !is_finished),
            stage: TerminationStage::Stopping,
        },
    };
    if termination.kill_at > inputs.now && state.observed.has_live_runs() {
        plan.wake_up.no_later_than(termination.kill_at);
    }
    plan.termination = Some(termination);
}

/// Whether the node is to complete the pod's deletion from the API. That waits until the pod's
/// containers have stopped and its resources are free.
pub fn should_delete_from_api(state: &PodState) -> bool {
    state.has_reached(TerminationStage::Released)
        && state.pod().metadata.deletion_timestamp.is_some()
}

fn is_completed_disruption(termination: &Termination) -> bool {
    termination.stage >= TerminationStage::Released
        && termination
            .cause
            .as_ref()
            .is_some_and(|cause| cause.is_disruption)
}

enum ActiveDeadline {
    Ahead(Duration),
    Passed,
}

/// Returns `None` if the pod has no `activeDeadlineSeconds`, or no start time yet.
fn active_deadline(inputs: &PlanInputs) -> Option<ActiveDeadline> {
    let limit = seconds(inputs.state.pod().spec().active_deadline_seconds?);
    let age = inputs.wall_time.duration_since(inputs.start_time?);
    let left = limit.checked_sub(Duration::try_from(age).unwrap_or_default());
    Some(left.map_or(ActiveDeadline::Passed, ActiveDeadline::Ahead))
}
