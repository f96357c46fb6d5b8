//! Follows whether the runtime and its network are up, and what the runtime can do.

use std::time::Duration;

use plimsoll_base::{Backoff, task::publish};
use plimsoll_cri::{
    Error, RuntimeClient,
    v1::{RuntimeCondition, RuntimeHandler, RuntimeHandlerFeatures},
};
use tokio::{sync::watch, time::Instant};

/// The runtime may be away this long, as for an upgrade, before the node stops being Ready.
const MAX_DOWNTIME: Duration = Duration::from_secs(30);
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);
const WHILE_UNHEALTHY: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RuntimeHealth {
    /// How often the agent has connected to the runtime. It rises with each restart of the runtime.
    pub connections: u32,
    /// Such as `containerd`.
    pub name: String,
    pub version: String,
    /// Why the runtime isn't ready, in the words of the Node's `Ready` condition.
    pub runtime_problem: Option<String>,
    /// Why the pods' network isn't ready, in the words of the same condition.
    pub network_problem: Option<String>,
    /// Sorted by name.
    pub handlers: Vec<RuntimeHandler>,
    /// Whether it supports `supplementalGroupsPolicy`. An older runtime doesn't say.
    pub supplemental_groups_policy: Option<bool>,
}

impl RuntimeHealth {
    pub fn has_connected(&self) -> bool {
        self.connections > 0
    }

    /// Whether the runtime has answered, or has been waited for long enough.
    pub fn is_known(&self) -> bool {
        self.has_connected() || self.runtime_problem.is_some()
    }

    pub fn has_recursive_read_only(&self, handler: &str) -> bool {
        self.features_of(handler).recursive_read_only_mounts
    }

    pub fn has_user_namespaces(&self, handler: &str) -> bool {
        self.features_of(handler).user_namespaces
    }

    /// CRI has no way to ask about image volumes, so this goes by the runtime's version.
    pub fn has_image_volumes(&self) -> bool {
        self.is_at_least("containerd", (2, 1)) || self.is_at_least("cri-o", (1, 31))
    }

    /// An older runtime would mount the whole image in place of a `subPath`.
    pub fn has_image_sub_paths(&self) -> bool {
        self.is_at_least("containerd", (2, 2)) || self.is_at_least("cri-o", (1, 33))
    }

    /// The default handler has an empty name.
    fn features_of(&self, handler: &str) -> RuntimeHandlerFeatures {
        let handler = self.handlers.iter().find(|known| known.name == handler);
        handler.and_then(|it| it.features).unwrap_or_default()
    }

    fn is_at_least(&self, name: &str, release: (u32, u32)) -> bool {
        let parts = self.version.trim_start_matches('v').split('.');
        let mut numbers = parts.map_while(|part| part.parse::<u32>().ok());
        self.name == name && numbers.next().zip(numbers.next()) >= Some(release)
    }
}

/// Checks the runtime every `period`, at once when the connection is lost, and often while anything
/// is wrong. It never returns.
pub async fn monitor_health(
    runtime: RuntimeClient,
    period: Duration,
    sender: watch::Sender<RuntimeHealth>,
) {
    let runtime = runtime.with_timeout(CHECK_TIMEOUT);
    let mut back_off = WHILE_UNHEALTHY;
    let mut answered_at = Instant::now();
    let mut is_connected = false;
    loop {
        let mut health = sender.borrow().clone();
        let result = check(&runtime, &mut health, is_connected).await;
        is_connected = result.is_ok();
        match result {
            Ok(()) => answered_at = Instant::now(),
            Err(error) => {
                tracing::warn!("the container runtime doesn't answer: {error}");
                if answered_at.elapsed() > MAX_DOWNTIME {
                    health.runtime_problem = Some(format!("container runtime is down: {error}"));
                }
            }
        }
        let is_healthy =
            is_connected && health.runtime_problem.is_none() && health.network_problem.is_none();
        publish(&sender, health);
        if !is_healthy {
            back_off.wait().await;
            continue;
        }
        back_off.reset();
        tokio::select! {
            () = tokio::time::sleep(period) => {}
            () = runtime.disconnected() => is_connected = false,
        }
    }
}

async fn check(
    runtime: &RuntimeClient,
    health: &mut RuntimeHealth,
    was_connected: bool,
) -> Result<(), Error> {
    let response = runtime.status(false).await?;
    if !was_connected {
        let version = runtime.version().await?;
        health.name = version.runtime_name;
        health.version = version.runtime_version;
        health.connections = health.connections.saturating_add(1);
        tracing::info!("connected to {} {}", health.name, health.version);
    }
    let conditions = response.status.unwrap_or_default().conditions;
    health.runtime_problem = problem(&conditions, "RuntimeReady", "container runtime");
    health.network_problem = problem(&conditions, "NetworkReady", "container runtime network");
    health.handlers = response.runtime_handlers;
    health.handlers.sort_by(|a, b| a.name.cmp(&b.name));
    health.supplemental_groups_policy = response
        .features
        .map(|features| features.supplemental_groups_policy);
    Ok(())
}

fn problem(conditions: &[RuntimeCondition], kind: &str, subject: &str) -> Option<String> {
    match conditions.iter().find(|condition| condition.r#type == kind) {
        Some(condition) if condition.status => None,
        Some(RuntimeCondition {
            reason, message, ..
        }) => Some(format!(
            "{subject} not ready: {kind}=false reason:{reason} message:{message}"
        )),
        None => Some(format!(
            "{subject} not ready: it reports no {kind} condition"
        )),
    }
}
