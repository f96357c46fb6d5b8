//! Whether the runtime and its network are up, and what it can do.

use std::{sync::Arc, time::Duration};

use plimsoll_base::{Backoff, task::publish};
use plimsoll_cri::{Error, v1::RuntimeHandler};
use tokio::{sync::watch, time::Instant};

use crate::context::Context;

/// The runtime may be away this long, as for an upgrade, before the node stops being Ready.
const PATIENCE: Duration = Duration::from_secs(30);
const CHECK_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    /// How often the runtime has come up. Zero until it first answers.
    pub connections: u32,
    /// Such as `containerd`.
    pub name: String,
    pub version: String,
    pub runtime_problem: Option<String>,
    pub network_problem: Option<String>,
    pub handlers: Vec<RuntimeHandler>,
    pub strict_groups: Option<bool>,
}

impl Health {
    /// Whether the runtime has answered, or has been waited for long enough.
    pub fn is_known(&self) -> bool {
        self.connections > 0 || self.runtime_problem.is_some()
    }

    pub fn has_recursive_read_only(&self, handler: &str) -> bool {
        let handler = self.handlers.iter().find(|known| known.name == handler);
        handler
            .and_then(|handler| handler.features)
            .is_some_and(|features| features.recursive_read_only_mounts)
    }
}

pub async fn monitor(context: Arc<Context>, sender: watch::Sender<Health>) {
    let mut pauses = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));
    let (mut answered, mut connected) = (Instant::now(), false);
    loop {
        let mut health = sender.borrow().clone();
        match check(&context, &mut health, connected).await {
            Ok(()) => (answered, connected) = (Instant::now(), true),
            Err(error) => {
                tracing::warn!("the container runtime doesn't answer: {error}");
                connected = false;
                if answered.elapsed() > PATIENCE {
                    health.runtime_problem = Some(format!("container runtime is down: {error}"));
                }
            }
        }
        let well =
            connected && health.runtime_problem.is_none() && health.network_problem.is_none();
        publish(&sender, health);
        if !well {
            pauses.wait().await;
            continue;
        }
        pauses.reset();
        tokio::select! {
            () = tokio::time::sleep(context.settings.node_status_update_frequency) => {}
            () = context.runtime.disconnected() => connected = false,
        }
    }
}

async fn check(context: &Context, health: &mut Health, connected: bool) -> Result<(), Error> {
    let runtime = context.runtime.with_timeout(CHECK_LIMIT);
    let answer = runtime.status(false).await?;
    if !connected {
        let version = runtime.version().await?;
        tracing::info!(
            "connected to {} {}",
            version.runtime_name,
            version.runtime_version
        );
        (health.name, health.version) = (version.runtime_name, version.runtime_version);
        health.connections = health.connections.saturating_add(1);
    }
    let conditions = answer.status.unwrap_or_default().conditions;
    let problem =
        |kind: &str, what: &str| match conditions.iter().find(|condition| condition.r#type == kind)
        {
            Some(condition) if condition.status => None,
            Some(bad) => Some(format!(
                "{what} not ready: {kind}=false reason:{} message:{}",
                bad.reason, bad.message
            )),
            None => Some(format!("{what} not ready: it reports no {kind} condition")),
        };
    health.runtime_problem = problem("RuntimeReady", "container runtime");
    health.network_problem = problem("NetworkReady", "container runtime network");
    health.handlers = answer.runtime_handlers;
    health.handlers.sort_by(|a, b| a.name.cmp(&b.name));
    health.strict_groups = answer
        .features
        .map(|features| features.supplemental_groups_policy);
    Ok(())
}
