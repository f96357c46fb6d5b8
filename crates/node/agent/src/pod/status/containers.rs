//! One container's status.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::{
    ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting,
    ContainerStatus, ContainerUser, LinuxContainerUser, ResourceRequirements, VolumeMountStatus,
};
use plimsoll_model::{Quantity, items};
use plimsoll_node_pod::{ContainerKind, PodContainer, PodExt};

use super::{Inputs, non_empty, time};
use crate::{
    pod::{
        Failure,
        adopt::container_statuses,
        observed::{Exit, Instance},
    },
    spec::resources::ResourceAllocation,
};

fn text(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

fn waiting(reason: &str, message: &str) -> ContainerState {
    ContainerState {
        waiting: Some(ContainerStateWaiting {
            reason: text(reason),
            message: text(message),
        }),
        ..Default::default()
    }
}

fn id(inputs: &Inputs, run: &Instance) -> Option<String> {
    text(&run.id).map(|id| format!("{}://{id}", inputs.runtime))
}

fn terminated(inputs: &Inputs, run: Option<&Instance>, exit: &Exit) -> ContainerState {
    let terminated = ContainerStateTerminated {
        container_id: run.and_then(|run| id(inputs, run)),
        exit_code: exit.code,
        reason: text(&exit.reason),
        message: text(&exit.message),
        started_at: run.and_then(|run| run.started_at).map(time),
        finished_at: exit.at.map(time),
        signal: None,
    };
    ContainerState {
        terminated: Some(terminated),
        ..Default::default()
    }
}

/// What the statuses of all of a pod's containers draw on. It is worked out once, since there may
/// be thousands.
pub struct Shared<'a> {
    /// By container, as are the next.
    waiting: HashMap<&'a str, &'a Failure>,
    restart_counts: HashMap<&'a str, i32>,
    is_initialised: bool,
}

impl<'a> Shared<'a> {
    pub fn of(inputs: &'a Inputs) -> Self {
        Self {
            // In reverse, so that the first reason counts.
            waiting: inputs
                .waiting
                .iter()
                .rev()
                .map(|(name, failure)| (name.as_str(), failure))
                .collect(),
            restart_counts: container_statuses(inputs.previous)
                .map(|own| (&*own.name, own.restart_count))
                .collect(),
            is_initialised: inputs.life.initialising().is_none(),
        }
    }
}

pub fn build(inputs: &Inputs, shared: &Shared, member: &PodContainer) -> ContainerStatus {
    let (life, container) = (&inputs.life, &member.container);
    let mut runs = life.observed.runs(member.name());
    let (run, before) = (runs.next(), runs.next());
    let end_of = |run: Option<&Instance>| Some(terminated(inputs, run, run?.exit()?));
    let blocked = shared
        .waiting
        .get(member.name())
        .map(|failure| waiting(failure.reason, &failure.message));
    let initialises = !items(&life.pod.spec().init_containers).is_empty();
    let creating = waiting(
        if initialises {
            "PodInitializing"
        } else {
            "ContainerCreating"
        },
        "",
    );

    let (state, last_state) = match run {
        Some(run) if run.exit().is_some() => match blocked.filter(|_| inputs.outcome.is_none()) {
            Some(blocked) => (blocked, end_of(Some(run))),
            None if inputs.outcome.is_none()
                && !inputs.ending
                && life.restarts_unexpectedly(member, run) =>
            {
                (creating, end_of(Some(run)))
            }
            None => (end_of(Some(run)).unwrap_or_default(), end_of(before)),
        },
        Some(run) if life.is_up(member, run) || run.notes.stopping_since.is_some() => {
            let running = Some(ContainerStateRunning {
                started_at: run.started_at.map(time),
            });
            (
                ContainerState {
                    running,
                    ..Default::default()
                },
                end_of(before),
            )
        }
        Some(_) => (creating, end_of(before)),
        // One that never got its turn, behind an init container that failed, stays as it was.
        None if inputs.outcome.is_some()
            && (member.kind != ContainerKind::Regular || shared.is_initialised) =>
        {
            (terminated(inputs, None, &Exit::unknown(None)), None)
        }
        None => (
            blocked
                .or(inputs
                    .obstacle
                    .map(|(reason, message)| waiting(reason, message)))
                .unwrap_or(creating),
            None,
        ),
    };
    let mounts = items(&container.volume_mounts).iter().map(|mount| {
        let read_only = mount.read_only.filter(|read_only| *read_only);
        let recursive = inputs.recursive_read_only
            && matches!(
                mount.recursive_read_only.as_deref(),
                Some("Enabled" | "IfPossible")
            );
        VolumeMountStatus {
            name: mount.name.clone(),
            mount_path: mount.mount_path.clone(),
            read_only,
            recursive_read_only: read_only
                .map(|_| if recursive { "Enabled" } else { "Disabled" }.into()),
        }
    });
    // A static pod's count starts over with the runtime's state. What its mirror shows goes on from
    // there.
    let earlier = shared
        .restart_counts
        .get(member.name())
        .copied()
        .unwrap_or(0);
    let restart_count = run.map_or(earlier, |run| run.attempt.try_into().unwrap_or(i32::MAX));
    let sized = member.kind != ContainerKind::Ephemeral;
    ContainerStatus {
        name: member.name().into(),
        state: Some(state),
        last_state: Some(last_state.unwrap_or_default()),
        ready: run.is_some_and(|run| life.is_ready(member, run)),
        started: Some(run.is_some_and(|run| life.has_started(member, run))).filter(|_| sized),
        restart_count,
        container_id: run.and_then(|run| id(inputs, run)),
        image: run
            .and_then(|run| text(&run.image_shown))
            .unwrap_or_else(|| member.image().into()),
        image_id: run.map(|run| run.image_id.clone()).unwrap_or_default(),
        allocated_resources: container
            .resources
            .as_ref()
            .and_then(|all| all.requests.clone())
            .filter(|_| sized),
        resources: run.filter(|_| sized).map(|run| resources(member, run)),
        volume_mounts: non_empty(mounts.collect()),
        user: run
            .and_then(|run| run.user.as_ref())
            .map(|user| ContainerUser {
                linux: Some(LinuxContainerUser {
                    uid: user.uid,
                    gid: user.gid,
                    supplemental_groups: non_empty(user.supplemental_groups.clone()),
                }),
            }),
        ..ContainerStatus::default()
    }
}

/// What the container runs with, which lags its spec during a resize.
fn resources(member: &PodContainer, run: &Instance) -> ResourceRequirements {
    let mut shown = member.container.resources.clone().unwrap_or_default();
    let (wanted, actual) = (ResourceAllocation::of(&member.container), run.notes.size);
    if !run.is_live() {
        return shown;
    }
    for (limit, name, wanted, actual) in [
        (false, "cpu", wanted.cpu_request, actual.cpu_request),
        (true, "cpu", wanted.cpu_limit, actual.cpu_limit),
        (
            false,
            "memory",
            wanted.memory_request,
            actual.memory_request,
        ),
        (true, "memory", wanted.memory_limit, actual.memory_limit),
    ] {
        if wanted != actual {
            let list = if limit {
                &mut shown.limits
            } else {
                &mut shown.requests
            }
            .get_or_insert_default();
            let amount = if name == "cpu" {
                Quantity::from_milli(actual)
            } else {
                Quantity::from_value(actual)
            };
            list.insert(name.into(), amount.into());
            list.retain(|key, _| key != name || actual > 0);
        }
    }
    shown
}
