//! Runs containers' postStart and preStop hooks.

use k8s_openapi::api::core::v1::{Container, ExecAction, HTTPGetAction, LifecycleHandler};
use plimsoll_cri::RuntimeClient;
use plimsoll_model::items;
use plimsoll_node_pod::{PodExt, seconds};
use tokio::time::{Instant, timeout_at};

use super::task::ActionTask;
use crate::pod::{
    action::{ActionError, ActionFailure, POST_START_HOOK_ERROR},
    probes::{ProbeError, http},
};

const MAX_LOGGED_OUTPUT: usize = 1024;

#[derive(Debug, thiserror::Error)]
enum HookError {
    #[error("exited with {code}: {stderr:?}")]
    Exited { code: i32, stderr: String },
    #[error(transparent)]
    ExecRefused(plimsoll_cri::Error),
    #[error(transparent)]
    Request(ProbeError),
    #[error("only exec, httpGet and sleep can be hooks")]
    NoHandler,
    #[error("it outlasted the grace period")]
    OutOfTime,
    /// The runtime was away, which is not the container's fault.
    #[error(transparent)]
    RuntimeAway(plimsoll_cri::Error),
    /// kubelet could have sent the request, and this agent can't. That isn't the container's fault
    /// either.
    #[error(transparent)]
    NotSent(ProbeError),
}

pub async fn post_start(
    task: &ActionTask,
    runtime: &RuntimeClient,
    name: &str,
    id: &str,
) -> Result<(), ActionError> {
    let container = task.container(name)?.container;
    let Some(hook) = container
        .lifecycle
        .as_ref()
        .and_then(|hooks| hooks.post_start.as_ref())
    else {
        return Ok(());
    };
    match task
        .unless_cancelled(run(task, runtime, &container, id, hook))
        .await?
    {
        Ok(()) => Ok(()),
        Err(HookError::RuntimeAway(error)) => {
            Err(ActionFailure::new("RunContainerError", error).into())
        }
        Err(HookError::NotSent(error)) => Err(task.fail(
            "FailedPostStartHook",
            "The container waits for its postStart hook",
            error,
        )),
        Err(error) => {
            report_failure(task, "FailedPostStartHook", "PostStartHook", &error);
            Err(ActionFailure::new(POST_START_HOOK_ERROR, "PostStartHook failed").into())
        }
    }
}

/// Succeeds even if the hook fails or runs out of time, since the container is stopped either way.
pub async fn pre_stop(
    task: &ActionTask,
    runtime: &RuntimeClient,
    name: &str,
    id: &str,
    kill_at: Instant,
) -> Result<(), ActionError> {
    let container = task.container(name)?.container;
    let hook = container
        .lifecycle
        .as_ref()
        .and_then(|hooks| hooks.pre_stop.as_ref());
    let Some(hook) = hook.filter(|_| kill_at > Instant::now()) else {
        return Ok(());
    };
    let in_time = timeout_at(kill_at, run(task, runtime, &container, id, hook));
    match task.unless_cancelled(in_time).await? {
        Ok(Err(HookError::RuntimeAway(error))) => {
            return Err(ActionFailure::new("KillContainerError", error).into());
        }
        Ok(Err(error)) => report_failure(task, "FailedPreStopHook", "PreStopHook", &error),
        // The command is killed with its container, which kubelet reports as its failure.
        Err(_) if hook.exec.is_some() => report_failure(
            task,
            "FailedPreStopHook",
            "PreStopHook",
            &HookError::OutOfTime,
        ),
        Ok(Ok(())) | Err(_) => {}
    }
    Ok(())
}

/// A hook's output may hold secrets, so it goes to the node's log and not into the event.
fn report_failure(task: &ActionTask, reason: &'static str, hook: &str, error: &HookError) {
    tracing::warn!("pod {}: {hook}: {error}", task.pod().full_name());
    task.events.warning(reason, format!("{hook} failed"));
}

async fn run(
    task: &ActionTask,
    runtime: &RuntimeClient,
    container: &Container,
    id: &str,
    hook: &LifecycleHandler,
) -> Result<(), HookError> {
    if let Some(action) = &hook.exec {
        exec(runtime, id, action).await
    } else if let Some(get) = &hook.http_get {
        let ip = task.addresses.pod.first().map_or("", String::as_str);
        // A URL that can't be built fails the hook, as under kubelet.
        http::url(get, container, ip).map_err(HookError::Request)?;
        match http_get(task, container, get, ip).await {
            Err(error) if error.is_inconclusive() => Err(HookError::NotSent(error)),
            result => result.map_err(HookError::Request),
        }
    } else if let Some(sleep) = &hook.sleep {
        tokio::time::sleep(seconds(sleep.seconds)).await;
        Ok(())
    } else {
        Err(HookError::NoHandler)
    }
}

async fn exec(runtime: &RuntimeClient, id: &str, action: &ExecAction) -> Result<(), HookError> {
    match runtime
        .exec_sync(id, items(&action.command).into(), None)
        .await
    {
        Ok(done) if done.exit_code == 0 => Ok(()),
        Ok(mut done) => {
            done.stderr.truncate(MAX_LOGGED_OUTPUT);
            Err(HookError::Exited {
                code: done.exit_code,
                stderr: String::from_utf8_lossy(&done.stderr).into(),
            })
        }
        Err(error) if error.is_interruption() => Err(HookError::RuntimeAway(error)),
        Err(error) => Err(HookError::ExecRefused(error)),
    }
}

/// Any response counts as success. Like kubelet, this asks again without TLS if the server turns
/// out not to speak it.
async fn http_get(
    task: &ActionTask,
    container: &Container,
    get: &HTTPGetAction,
    ip: &str,
) -> Result<(), ProbeError> {
    let mut reply = match http::get(get, container, ip, http::Sender::Hook, http::MAX_HEADERS).await
    {
        Err(ProbeError::NotTls) => {
            let mut plain = HTTPGetAction {
                scheme: None,
                ..get.clone()
            };
            // Credentials must not travel in the clear.
            let headers = plain.http_headers.get_or_insert_default();
            headers.retain(|header| !header.name.eq_ignore_ascii_case("authorization"));
            let reply =
                http::get(&plain, container, ip, http::Sender::Hook, http::MAX_HEADERS).await?;
            let message = "The HTTPS lifecycle hook got an HTTP response, and succeeded when tried \
                           again with HTTP";
            task.events.warning("LifecycleHTTPFallback", message.into());
            reply
        }
        other => other?,
    };
    let _ = reply.drain().await;
    Ok(())
}
