//! Recovers what an earlier agent knew about a pod's containers from the status that it reported,
//! so that taking a pod over changes nothing.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{
    ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStatus, Pod,
    PodStatus,
};
use plimsoll_node_pod::PodExt;

use super::{
    api_status::container_statuses,
    observed::{ContainerRun, ContainerRunState, Exit, OOM_KILLED, ObservedPod, TrackedState},
};
use crate::spec::resources::ResourceAllocation;

/// Marks every container that the first observation found started as an earlier agent's.
pub fn mark_adopted(observed: &mut ObservedPod) {
    for run in &mut observed.runs {
        if run.started_at.is_some() {
            run.tracked.adopted = true;
            run.tracked.post_start_done = true;
        }
    }
}

/// Restores all that `status` tells. Nothing may have been done to the pod since [`mark_adopted`].
pub fn restore(observed: &mut ObservedPod, pod: &Pod, status: &PodStatus) {
    for reported in container_statuses(status) {
        for run in observed.all_runs_of_mut(&reported.name) {
            restore_results(run, reported);
            restore_size_and_hook(run, reported, pod);
        }
    }
    // A static pod starts afresh, whatever its mirror shows of an earlier life.
    if !pod.is_static() {
        let removed = removed_runs(observed, pod, status);
        observed.runs.extend(removed);
    }
    observed.sort();
}

/// Restores only what still holds after the worker has begun to act on the pod.
pub fn restore_late(observed: &mut ObservedPod, status: &PodStatus) {
    for reported in container_statuses(status) {
        for run in observed.all_runs_of_mut(&reported.name) {
            restore_results(run, reported);
        }
    }
}

/// Restores the results of the run's start and of its probes, and the reason of its end.
fn restore_results(run: &mut ContainerRun, reported: &ContainerStatus) {
    run.tracked.start_answered |= run.id == runtime_id(&reported.container_id);

    // The runtime may have missed an OOM kill that the earlier agent found.
    let was_oom_killed = [&reported.state, &reported.last_state]
        .into_iter()
        .filter_map(terminated)
        .any(|end| {
            runtime_id(&end.container_id) == run.id && end.reason.as_deref() == Some(OOM_KILLED)
        });
    if was_oom_killed && let ContainerRunState::Exited(exit) = &mut run.state {
        exit.reason = OOM_KILLED.into();
    }

    if run.tracked.adopted && is_reported_running(run, reported) {
        run.tracked.started = run.tracked.started.or(reported.started);
        run.tracked.ready = run.tracked.ready.or(Some(reported.ready));
    }
}

fn restore_size_and_hook(run: &mut ContainerRun, reported: &ContainerStatus, pod: &Pod) {
    if !run.tracked.adopted {
        return;
    }
    if !is_reported_running(run, reported) {
        // A container shows as running only after its postStart hook, which must run at least once.
        run.tracked.post_start_done = false;
    } else if reported.resources.is_some() && pod.spec().resources.is_none() {
        // A pod with resources of its own is never resized, and its containers show those too.
        run.tracked.size = ResourceAllocation::of_requirements(&reported.resources);
    }
}

/// The runs that `status` shows and the runtime no longer has.
fn removed_runs(observed: &ObservedPod, pod: &Pod, status: &PodStatus) -> Vec<ContainerRun> {
    let containers = pod.containers_by_name();
    let present: HashSet<_> = observed
        .runs
        .iter()
        .map(|run| (&run.name, run.attempt))
        .collect();
    let mut removed = Vec::new();
    for reported in container_statuses(status) {
        let attempts = (0..=reported.restart_count.max(0) as u32).rev();
        for (run, attempt) in reported_runs(reported).zip(attempts) {
            if present.contains(&(&reported.name, attempt)) {
                continue;
            }
            let container = containers.get(&*reported.name);
            removed.push(ContainerRun {
                sandbox_id: sandbox_at(observed, run.exit.at.or(run.started_at)),
                id: run.id.into(),
                name: reported.name.clone(),
                attempt,
                state: ContainerRunState::Exited(run.exit),
                started_at: run.started_at,
                image: container
                    .map(|container| container.image().into())
                    .unwrap_or_default(),
                runtime_image: reported.image.clone(),
                image_id: reported.image_id.clone(),
                removed: true,
                tracked: TrackedState {
                    start_answered: true,
                    ..TrackedState::default()
                },
                ..ContainerRun::default()
            });
        }
    }
    removed
}

/// A run as a container's status shows it, taken as ended.
struct ReportedRun<'a> {
    id: &'a str,
    started_at: Option<Timestamp>,
    exit: Exit,
}

/// The current run and the one before it, as far as the status shows them.
fn reported_runs(reported: &ContainerStatus) -> impl Iterator<Item = ReportedRun<'_>> {
    let vanished = running(reported).map(|running| ReportedRun {
        id: runtime_id(&reported.container_id),
        started_at: running.started_at.as_ref().map(|time| time.0),
        exit: Exit::unknown(None),
    });
    let current = terminated(&reported.state).map(ended_run).or(vanished);
    let previous = terminated(&reported.last_state).map(ended_run);
    current.into_iter().chain(previous)
}

fn ended_run(end: &ContainerStateTerminated) -> ReportedRun<'_> {
    ReportedRun {
        id: runtime_id(&end.container_id),
        // A run that failed to start shows the start of 1970.
        started_at: end
            .started_at
            .as_ref()
            .map(|time| time.0)
            .filter(|time| !time.is_zero()),
        exit: Exit {
            code: end.exit_code,
            reason: end.reason.clone().unwrap_or_default(),
            message: end.message.clone().unwrap_or_default(),
            at: end.finished_at.as_ref().map(|time| time.0),
        },
    }
}

/// The ID of the newest sandbox that existed at `time`, or an empty one.
fn sandbox_at(observed: &ObservedPod, time: Option<Timestamp>) -> String {
    // Times in a status are rounded down to seconds.
    let rounding = SignedDuration::from_secs(-1);
    let sandbox = observed.sandboxes.iter().find(|sandbox| {
        time.is_some_and(|time| time.duration_since(sandbox.created_at) > rounding)
    });
    sandbox
        .map(|sandbox| sandbox.id.clone())
        .unwrap_or_default()
}

fn is_reported_running(run: &ContainerRun, reported: &ContainerStatus) -> bool {
    run.id == runtime_id(&reported.container_id) && running(reported).is_some()
}

fn running(reported: &ContainerStatus) -> Option<&ContainerStateRunning> {
    reported.state.as_ref()?.running.as_ref()
}

fn terminated(state: &Option<ContainerState>) -> Option<&ContainerStateTerminated> {
    state.as_ref()?.terminated.as_ref()
}

/// The runtime's ID in a status's `containerID`, which has a prefix such as `containerd://`.
fn runtime_id(container_id: &Option<String>) -> &str {
    let id = container_id.as_deref().unwrap_or_default();
    id.rsplit('/').next().unwrap_or(id)
}
