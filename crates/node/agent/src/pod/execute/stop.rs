//! Stops containers and sandboxes. One that the runtime no longer has counts as stopped.

use std::time::Duration;

use plimsoll_cri::{RuntimeClient, found};
use tokio::time::Instant;

use super::task::ActionTask;
use crate::pod::action::ActionError;

/// A container gets this long between the signal and the kill, even after a slow preStop hook.
const MIN_GRACE_PERIOD: Duration = Duration::from_secs(2);
const FAILED_KILL_POD: &str = "FailedKillPod";

pub async fn container(
    task: &ActionTask,
    runtime: &RuntimeClient,
    id: &str,
    kill_at: Instant,
) -> Result<(), ActionError> {
    let grace_period = if task.kill_at_once {
        Duration::ZERO
    } else {
        kill_at
            .saturating_duration_since(Instant::now())
            .max(MIN_GRACE_PERIOD)
    };
    let stopped = task
        .unless_cancelled(runtime.stop_container(id, grace_period))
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
