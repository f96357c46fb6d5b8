//! Stops containers and sandboxes. One that the runtime no longer has counts as stopped.

use std::time::Duration;

use plimsoll_cri::{RuntimeClient, found};
use plimsoll_node_pod::PodExt;
use tokio::time::Instant;

use super::task::ActionTask;
use crate::{
    pod::action::{ActionError, GracePeriod},
    runtime::processes,
    spec::stop_signal::StopSignal,
};

const FAILED_KILL_POD: &str = "FailedKillPod";

pub async fn container(
    task: &ActionTask,
    runtime: &RuntimeClient,
    id: &str,
    grace_period: GracePeriod,
) -> Result<(), ActionError> {
    let timeout = grace_period.remaining(Instant::now());
    let timeout = signal_in_place_of_runtime(task, id, timeout).await?;
    let stopped = task
        .unless_cancelled(runtime.stop_container(id, timeout))
        .await?;
    found(stopped).map_err(|error| task.fail(FAILED_KILL_POD, "error killing container", error))?;
    Ok(())
}

/// If the runtime has ignored the container's `stopSignal`, as containerd 2.1 does, this sends the
/// signal and waits for the exit. Returns how much of `timeout` is left for the runtime.
async fn signal_in_place_of_runtime(
    task: &ActionTask,
    id: &str,
    timeout: Duration,
) -> Result<Duration, ActionError> {
    let Some(run) = task.observed.run(id) else {
        return Ok(timeout);
    };
    let container = task.pod().container(&run.name);
    let wanted = container.and_then(|own| StopSignal::of(&own.container));
    let Some(signal) = wanted.filter(|it| it.in_cri != run.stop_signal && !timeout.is_zero())
    else {
        return Ok(timeout);
    };
    // Many programs take a second signal for an order to quit at once. Signal 0 only checks that
    // the process is within reach.
    let number = if run.tracked.was_signalled {
        0
    } else {
        signal.number
    };
    if let Err(error) = processes::signal(id, run.pid, number) {
        if !run.tracked.was_signalled {
            let message = format!(
                "The runtime ignores lifecycle.stopSignal, and the agent can't send it either, so \
                 the container gets its image's stop signal if it still runs: {error}"
            );
            task.events.warning("FailedStopSignal", message);
        }
        return Ok(timeout);
    }
    let exit = tokio::time::timeout(timeout, processes::wait_for_exit(id, run.pid));
    let _ = task.unless_cancelled(exit).await?;
    Ok(Duration::ZERO)
}

pub async fn sandbox(
    task: &ActionTask,
    runtime: &RuntimeClient,
    id: &str,
) -> Result<(), ActionError> {
    let stopped = runtime.stop_pod_sandbox(id).await;
    found(stopped).map_err(|error| task.fail(FAILED_KILL_POD, "error killing pod", error))?;
    Ok(())
}
