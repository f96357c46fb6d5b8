//! Observes one run of a container that is new, or whose state has changed.

use k8s_openapi::api::core::v1::Pod;
use plimsoll_cri::{
    Error, RuntimeClient,
    v1::{self, ContainerState},
};
use plimsoll_node_config::NodeSettings;
use plimsoll_node_pod::{PodContainer, PodExt};

use super::{termination_message, verbose};
use crate::{
    pod::observed::{ContainerRun, ContainerRunState, Exit, TrackedState},
    runtime::labels,
    spec::resources::ResourceAllocation,
};

/// Returns `None` if the container has gone since it was listed.
pub async fn observe(
    runtime: &RuntimeClient,
    pod: &Pod,
    settings: &NodeSettings,
    listed: v1::Container,
    known: Option<&ContainerRun>,
) -> Result<Option<ContainerRun>, Error> {
    let is_running = listed.state() == ContainerState::ContainerRunning;
    let ask = |verbose| runtime.inspect_container(&listed.id, verbose);
    let Some(v1::ContainerStatusResponse {
        status: Some(status),
        info,
    }) = verbose::ask_status(is_running, ask).await?
    else {
        return Ok(None);
    };
    let state = match status.state() {
        ContainerState::ContainerCreated => ContainerRunState::Created,
        ContainerState::ContainerRunning => ContainerRunState::Running,
        ContainerState::ContainerUnknown => ContainerRunState::Unknown,
        ContainerState::ContainerExited => ContainerRunState::Exited(Exit {
            code: status.exit_code,
            reason: status.reason.clone(),
            message: termination_message::read(pod, &status).await,
            at: verbose::timestamp(status.finished_at),
        }),
    };
    let (image, tracked) = match known {
        Some(known) => (known.image.clone(), known.tracked.clone()),
        None => {
            let container = pod.container(listed.name());
            let tracked = TrackedState {
                size: current_size(container.as_ref(), &status, settings),
                ..TrackedState::default()
            };
            (
                requested_image(runtime, container.as_ref(), &listed, &status).await?,
                tracked,
            )
        }
    };
    let crashes = status.annotations.get(labels::CRASHES);
    Ok(Some(ContainerRun {
        name: listed.name().into(),
        attempt: listed.metadata.map_or(0, |metadata| metadata.attempt),
        crashes: crashes
            .and_then(|count| count.parse().ok())
            .unwrap_or_default(),
        id: listed.id,
        sandbox_id: listed.pod_sandbox_id,
        state,
        started_at: verbose::timestamp(status.started_at),
        pid: verbose::pid(&info),
        termination_message_path: termination_message::host_path(&status),
        image,
        runtime_image: status.image.unwrap_or_default().image,
        image_id: status.image_ref,
        log_path: status.log_path.into(),
        user: status.user.and_then(|user| user.linux),
        stop_signal: status.stop_signal,
        removed: false,
        tracked,
    }))
}

/// The name under which the pod asked for the container's image. The runtime keeps only the image's
/// ID, and kubelet records only a hash, so for kubelet's containers this checks whether the name
/// that is now in the spec fits.
async fn requested_image(
    runtime: &RuntimeClient,
    container: Option<&PodContainer<'_>>,
    listed: &v1::Container,
    status: &v1::ContainerStatus,
) -> Result<String, Error> {
    if let Some(image) = status.annotations.get(labels::IMAGE) {
        return Ok(image.clone());
    }
    let used = listed.image.as_ref().map_or("", |image| &image.image);
    let Some(container) = container else {
        return Ok(used.into());
    };
    let wanted = container.image();
    // The hash comes first, since a tag may have moved on to a newer image while the container ran.
    let hash = labels::kubelet_hash(container.name(), wanted);
    if status.annotations.get(labels::HASH) == Some(&hash) || used == wanted {
        return Ok(wanted.into());
    }
    let present = match runtime.image_status(wanted).await {
        Err(error) if error.is_interruption() => return Err(error),
        response => response.ok().flatten(),
    };
    let is_same = present.is_some_and(|image| {
        let mut ids = image.repo_digests.iter().chain([&image.id]);
        ids.any(|id| id == used || *id == listed.image_ref)
    });
    Ok(if is_same { wanted } else { used }.into())
}

/// The size in the container's spec, except for the limits where the runtime shows others.
fn current_size(
    container: Option<&PodContainer>,
    status: &v1::ContainerStatus,
    settings: &NodeSettings,
) -> ResourceAllocation {
    let mut size = container
        .map(|container| ResourceAllocation::of(&container.container))
        .unwrap_or_default();
    let Some(actual) = status.resources.as_ref().and_then(|all| all.linux.as_ref()) else {
        return size;
    };
    let expected = size.to_runtime(settings);
    if size.memory_limit > 0 && actual.memory_limit_in_bytes > 0 {
        size.memory_limit = actual.memory_limit_in_bytes;
    }
    let is_comparable =
        actual.cpu_period == expected.cpu_period && actual.cpu_quota > 0 && expected.cpu_quota > 0;
    if is_comparable && actual.cpu_quota != expected.cpu_quota {
        let milli_quota = actual.cpu_quota.saturating_mul(1000);
        size.cpu_limit = milli_quota.checked_div(actual.cpu_period).unwrap_or(0);
    }
    size
}
