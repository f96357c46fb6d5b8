//! Changes the requests and limits of running containers in place.

use plimsoll_node_pod::PodExt;

use super::{cgroups::PodCgroups, task::ActionTask};
use crate::{
    pod::action::ActionError, runtime::InstrumentedRuntime, spec::resources::ResourceAllocation,
};

/// Gives the pod's cgroup `pod_size`, and the containers, by ID, their sizes.
pub async fn resize(
    task: &ActionTask,
    runtime: &InstrumentedRuntime,
    cgroups: &PodCgroups,
    pod_size: ResourceAllocation,
    sizes: &[(String, ResourceAllocation)],
) -> Result<(), ActionError> {
    let pod = task.pod();
    let failed = |message: String| task.fail("ResizeError", "Pod resize error", message);
    let mut resized = Vec::new();
    for (id, size) in sizes {
        let Some(run) = task.observed.run(id) else {
            continue;
        };
        let Some(container) = pod.container(&run.name) else {
            continue;
        };
        let limit = size.memory_limit;
        if limit != run.tracked.size.memory_limit {
            // The kernel would kill the container to get below the new limit.
            let usage = cgroups.working_set(pod, id);
            if (1..=usage as i64).contains(&limit) {
                return Err(failed(format!(
                    "attempting to set container {:?} memory limit ({limit}) below current usage \
                     ({usage})",
                    run.name
                )));
            }
        }
        resized.push((id, container));
    }
    if resized.is_empty() {
        return cgroups.set_size(task, pod_size).await;
    }

    // A cgroup can't be given more than its parent has, so the pod's limits are lifted meanwhile.
    // Each container stays limited.
    let unlimited = ResourceAllocation {
        cpu_limit: 0,
        memory_limit: 0,
        ..pod_size
    };
    cgroups.set_size(task, unlimited).await?;
    for (id, container) in &resized {
        let limits = cgroups.container_limits(pod, &container.container);
        let runtime = runtime.for_pod(&task.events.for_container(container.name()));
        let updated = runtime.update_container_resources(id, limits).await;
        updated.map_err(|error| failed(error.to_string()))?;
    }
    cgroups.set_size(task, pod_size).await?;
    task.events
        .normal("ResizeCompleted", "Pod resize completed".into());
    Ok(())
}
