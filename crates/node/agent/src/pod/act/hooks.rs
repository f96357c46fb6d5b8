//! Lifecycle hooks.

use k8s_openapi::api::core::v1::{Container, HTTPGetAction, LifecycleHandler};
use plimsoll_node_pod::{PodExt, seconds};

use plimsoll_model::items;
use tokio::time::Instant;

use super::{Halt, Job};
use crate::pod::{
    Failure,
    probes::{self, http},
};

pub const POST_START_FAILED: &str = "PostStartHookError";

enum Fault {
    /// The hook ran, and failed.
    Hook(String),
    /// The runtime was away, which is not the container's fault.
    Runtime(String),
    /// kubelet could have sent the request, and this agent can't. That isn't the container's fault
    /// either.
    Unsent(String),
}

impl Job {
    pub(super) async fn post_start(&self, name: &str, id: &str) -> Result<(), Halt> {
        let member = self.scope.pod.container(name).ok_or(Halt::Cancelled)?;
        let Some(hook) = member
            .container
            .lifecycle
            .as_ref()
            .and_then(|hooks| hooks.post_start.as_ref())
        else {
            return Ok(());
        };
        match self
            .unless_cancelled(self.hook(&member.container, id, hook))
            .await?
        {
            Ok(()) => Ok(()),
            Err(Fault::Runtime(cause)) => Err(Failure::new("RunContainerError", cause).into()),
            Err(Fault::Unsent(cause)) => Err(self.complain(
                "FailedPostStartHook",
                "The container waits for its postStart hook",
            )(cause)),
            Err(Fault::Hook(cause)) => {
                self.hook_failed("FailedPostStartHook", "PostStartHook", &cause);
                Err(Failure::new(POST_START_FAILED, "PostStartHook failed").into())
            }
        }
    }

    /// The container is stopped afterwards however the hook does.
    pub(super) async fn pre_stop(&self, name: &str, id: &str, by: Instant) -> Result<(), Halt> {
        let member = self.scope.pod.container(name).ok_or(Halt::Cancelled)?;
        let hook = member
            .container
            .lifecycle
            .as_ref()
            .and_then(|hooks| hooks.pre_stop.as_ref());
        let Some(hook) = hook.filter(|_| by > Instant::now()) else {
            return Ok(());
        };
        match self
            .unless_cancelled(tokio::time::timeout_at(
                by,
                self.hook(&member.container, id, hook),
            ))
            .await?
        {
            Ok(Err(Fault::Runtime(cause))) => {
                return Err(Failure::new("KillContainerError", cause).into());
            }
            Ok(Err(Fault::Hook(cause) | Fault::Unsent(cause))) => {
                self.hook_failed("FailedPreStopHook", "PreStopHook", &cause)
            }
            _ => {}
        }
        Ok(())
    }

    /// A hook's output may hold secrets, so it goes to the node's log and not into the event.
    fn hook_failed(&self, reason: &'static str, hook: &str, cause: &str) {
        tracing::warn!("pod {}: {hook}: {cause}", self.scope.pod.full_name());
        self.scope.warn(reason, format!("{hook} failed"));
    }

    async fn hook(
        &self,
        container: &Container,
        id: &str,
        hook: &LifecycleHandler,
    ) -> Result<(), Fault> {
        if let Some(exec) = &hook.exec {
            match self
                .scope
                .context
                .runtime
                .exec_sync(id, items(&exec.command).into(), None)
                .await
            {
                Ok(done) if done.exit_code == 0 => Ok(()),
                Ok(done) => {
                    let output =
                        String::from_utf8_lossy(done.stderr.get(..1024).unwrap_or(&done.stderr));
                    Err(Fault::Hook(format!(
                        "exited with {}: {output:?}",
                        done.exit_code
                    )))
                }
                Err(error) if error.is_interruption() => Err(Fault::Runtime(error.to_string())),
                Err(error) => Err(Fault::Hook(error.to_string())),
            }
        } else if let Some(get) = &hook.http_get {
            let ip = self.addresses.pod.first().map_or("", String::as_str);
            http::url(get, container, ip).map_err(|fault| Fault::Hook(fault.to_string()))?;
            self.http_hook(container, get, ip)
                .await
                .map_err(|fault| match fault {
                    fault if fault.is_inconclusive() => Fault::Unsent(fault.to_string()),
                    fault => Fault::Hook(fault.to_string()),
                })
        } else if let Some(sleep) = &hook.sleep {
            tokio::time::sleep(seconds(sleep.seconds)).await;
            Ok(())
        } else {
            Err(Fault::Hook(
                "only exec, httpGet and sleep can be hooks".into(),
            ))
        }
    }

    /// Any answer will do. Like kubelet, this asks again without TLS if the server turns out not to
    /// speak it.
    async fn http_hook(
        &self,
        container: &Container,
        get: &HTTPGetAction,
        ip: &str,
    ) -> Result<(), probes::ProbeError> {
        let mut reply = match http::get(get, container, ip, "kube-lifecycle", http::MAX_HEADERS)
            .await
        {
            Err(probes::ProbeError::NotTls) => {
                let mut plain = HTTPGetAction {
                    scheme: None,
                    ..get.clone()
                };
                // Credentials must not travel in the clear.
                plain
                    .http_headers
                    .get_or_insert_default()
                    .retain(|own| !own.name.eq_ignore_ascii_case("authorization"));
                let reply =
                    http::get(&plain, container, ip, "kube-lifecycle", http::MAX_HEADERS).await?;
                let message = "The HTTPS lifecycle hook got an HTTP response, and succeeded when \
                               tried again with HTTP";
                self.scope.warn("LifecycleHTTPFallback", message.into());
                reply
            }
            other => other?,
        };
        let _ = reply.drain().await;
        Ok(())
    }
}
