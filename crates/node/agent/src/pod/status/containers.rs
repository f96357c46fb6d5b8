//! Computes one container's status.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{
        ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting,
        ContainerStatus, ContainerUser, LinuxContainerUser, Pod, ResourceRequirements, VolumeMount,
        VolumeMountStatus,
    },
    apimachinery::pkg::api::resource::Quantity as ApiQuantity,
};
use plimsoll_model::{Quantity, items};
use plimsoll_node_pod::{ContainerKind, PodContainer, PodExt};

use super::builder::{StatusBuilder, non_empty, non_empty_text, to_api_time};
use crate::{
    pod::{
        observed::{ContainerRun, Exit},
        restart_policy::RestartPolicy,
    },
    spec::resources::{ResourceAllocation, effective_allocation},
};

pub fn build(builder: &StatusBuilder, container: &PodContainer) -> ContainerStatus {
    let lifecycle = &builder.lifecycle;
    let spec = &container.container;
    let run = lifecycle.observed.latest_run(container.name());
    let (state, last_state) = states(builder, container);
    // Where the runtime has lost all runs, as a static pod's after a reboot, the count that was
    // shown last stays until there is a new run.
    let restart_count = match run {
        Some(run) => run.attempt.try_into().unwrap_or(i32::MAX),
        None => builder
            .previous
            .get(container.name())
            .map_or(0, |own| own.restart_count),
    };
    let mounts = items(&spec.volume_mounts)
        .iter()
        .map(|mount| mount_status(builder, mount));
    let mut status = ContainerStatus {
        name: container.name().into(),
        state: Some(state),
        last_state: Some(last_state.unwrap_or_default()),
        ready: run.is_some_and(|run| lifecycle.is_ready(container, run)),
        restart_count,
        container_id: run.and_then(|run| container_id(builder, run)),
        image: (run.and_then(|run| non_empty_text(&run.runtime_image)))
            .unwrap_or_else(|| container.image().into()),
        image_id: run.map(|run| run.image_id.clone()).unwrap_or_default(),
        volume_mounts: non_empty(mounts.collect()),
        user: run.and_then(user),
        ..ContainerStatus::default()
    };
    if container.kind != ContainerKind::Ephemeral {
        status.started = Some(run.is_some_and(|run| lifecycle.has_started(container, run)));
    }
    if let Some(run) = run {
        status.allocated_resources = spec.resources.as_ref().and_then(|all| all.requests.clone());
        status.stop_signal = spec
            .lifecycle
            .as_ref()
            .and_then(|it| it.stop_signal.clone());
        status.resources = Some(actual_resources(lifecycle.pod, container, run));
    }
    status
}

/// The container's `state` and `lastState`.
fn states(
    builder: &StatusBuilder,
    container: &PodContainer,
) -> (ContainerState, Option<ContainerState>) {
    let lifecycle = &builder.lifecycle;
    let has_ended = builder.terminal_phase.is_some();
    let failure = builder.waiting.get(container.name());
    let failing = failure.map(|failure| waiting(failure.reason, &failure.message));
    let has_init_containers = !items(&lifecycle.pod.spec().init_containers).is_empty();
    let creating = match has_init_containers {
        true => waiting("PodInitializing", ""),
        false => waiting("ContainerCreating", ""),
    };

    let mut runs = lifecycle.observed.runs_of(container.name());
    let Some(run) = runs.next() else {
        if has_ended && builder.was_due(container) {
            return (terminated(builder, None, &Exit::unknown(None)), None);
        }
        let blocked = builder
            .blocker()
            .map(|(reason, message)| waiting(reason, message));
        let obstacle = failing
            .or(blocked)
            .or_else(|| builder.last_obstacle(container));
        return (obstacle.unwrap_or(creating), None);
    };
    let end_of = |run: &ContainerRun| Some(terminated(builder, Some(run), run.exit()?));
    let previous_end = runs.next().and_then(end_of);

    let Some(end) = end_of(run) else {
        let is_running = lifecycle.is_past_post_start(container, run) || run.is_stopping();
        return (
            if is_running { running(run) } else { creating },
            previous_end,
        );
    };
    let looks_done =
        run.exited_with_zero() || RestartPolicy::of_pod(lifecycle.pod) == RestartPolicy::Never;
    let is_terminating = builder.inputs.state.termination.is_some();
    match failing {
        _ if has_ended => (end, previous_end),
        // As under kubelet, a sidecar doesn't wait where an init container would be done.
        _ if container.kind == ContainerKind::Sidecar && looks_done => (end, previous_end),
        Some(failing) => (failing, Some(end)),
        None if !is_terminating && lifecycle.restarts_despite_policy(container, run) => {
            (creating, Some(end))
        }
        None => (end, previous_end),
    }
}

fn waiting(reason: &str, message: &str) -> ContainerState {
    ContainerState {
        waiting: Some(ContainerStateWaiting {
            reason: non_empty_text(reason),
            message: non_empty_text(message),
        }),
        ..ContainerState::default()
    }
}

fn running(run: &ContainerRun) -> ContainerState {
    ContainerState {
        running: Some(ContainerStateRunning {
            started_at: run.started_at.map(to_api_time),
        }),
        ..ContainerState::default()
    }
}

fn terminated(builder: &StatusBuilder, run: Option<&ContainerRun>, exit: &Exit) -> ContainerState {
    let (message, _) = exit
        .message
        .split_at(exit.message.floor_char_boundary(builder.max_message_bytes));
    ContainerState {
        terminated: Some(ContainerStateTerminated {
            container_id: run.and_then(|run| container_id(builder, run)),
            exit_code: exit.code,
            reason: non_empty_text(&exit.reason),
            message: non_empty_text(message),
            // As under kubelet, a run that failed to start shows the start of 1970.
            started_at: run
                .and_then(|run| run.started_at.or(exit.at.and(Some(Timestamp::UNIX_EPOCH))))
                .map(to_api_time),
            finished_at: exit.at.map(to_api_time),
            signal: None,
        }),
        ..ContainerState::default()
    }
}

fn container_id(builder: &StatusBuilder, run: &ContainerRun) -> Option<String> {
    (!run.id.is_empty()).then(|| format!("{}://{}", builder.inputs.runtime_name, run.id))
}

fn mount_status(builder: &StatusBuilder, mount: &VolumeMount) -> VolumeMountStatus {
    let read_only = mount.read_only.filter(|read_only| *read_only);
    let is_recursive = builder.inputs.has_recursive_read_only
        && matches!(
            mount.recursive_read_only.as_deref(),
            Some("Enabled" | "IfPossible")
        );
    let mode = if is_recursive { "Enabled" } else { "Disabled" };
    VolumeMountStatus {
        volume_status: None,
        name: mount.name.clone(),
        mount_path: mount.mount_path.clone(),
        read_only,
        recursive_read_only: read_only.map(|_| mode.into()),
    }
}

fn user(run: &ContainerRun) -> Option<ContainerUser> {
    let user = run.user.as_ref()?;
    Some(ContainerUser {
        linux: Some(LinuxContainerUser {
            uid: user.uid,
            gid: user.gid,
            supplemental_groups: non_empty(user.supplemental_groups.clone()),
        }),
    })
}

/// The requests and limits that the container runs with, which lag its spec during a resize.
fn actual_resources(
    pod: &Pod,
    container: &PodContainer,
    run: &ContainerRun,
) -> ResourceRequirements {
    let mut shown = container.container.resources.clone().unwrap_or_default();
    if run.is_live() {
        let wanted = ResourceAllocation::of(&container.container);
        let mut actual = run.tracked.size;
        if pod.spec().resources.is_some() {
            // Like kubelet, show what the container has from its pod, but only in its own lists.
            let inherited = effective_allocation(pod, &container.container);
            if shown.requests.is_some() {
                actual.cpu_request = inherited.cpu_request;
            }
            if shown.limits.is_some() {
                actual.cpu_limit = inherited.cpu_limit;
                actual.memory_limit = inherited.memory_limit;
            }
        }
        show_actual(
            &mut shown.requests,
            "cpu",
            wanted.cpu_request,
            actual.cpu_request,
        );
        show_actual(&mut shown.limits, "cpu", wanted.cpu_limit, actual.cpu_limit);
        show_actual(
            &mut shown.requests,
            "memory",
            wanted.memory_request,
            actual.memory_request,
        );
        show_actual(
            &mut shown.limits,
            "memory",
            wanted.memory_limit,
            actual.memory_limit,
        );
    }
    shown
}

/// Puts the actual amount of a resource in `list` where it differs from the wanted one. Amounts are
/// in millicores or bytes, and zero stands for none.
fn show_actual(
    list: &mut Option<BTreeMap<String, ApiQuantity>>,
    resource: &str,
    wanted: i64,
    actual: i64,
) {
    if wanted == actual {
        return;
    }
    let list = list.get_or_insert_default();
    if actual <= 0 {
        list.remove(resource);
    } else if resource == "cpu" {
        list.insert(resource.into(), Quantity::from_milli(actual).into());
    } else {
        list.insert(resource.into(), Quantity::from_value(actual).into());
    }
}
