//! Stops containers and sandboxes. One that the runtime no longer has counts as stopped.

use plimsoll_cri::{RuntimeClient, found};
use tokio::time::Instant;

use super::task::ActionTask;
use crate::pod::action::{ActionError, GracePeriod};

const FAILED_KILL_POD: &str = "FailedKillPod";

pub async fn container(
    task: &ActionTask,
    runtime: &RuntimeClient,
    id: &str,
    grace_period: GracePeriod,
) -> Result<(), ActionError> {
    let timeout = grace_period.remaining(Instant::now());
    let stopped = task
        .unless_cancelled(runtime.stop_container(id, timeout))
        .await?;
    found(stopped).map_err(|error| task.fail(FAILED_KILL_POD, "error killing container", error))?;
    Ok(())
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
