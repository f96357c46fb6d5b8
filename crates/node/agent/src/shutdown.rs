//! Graceful node shutdown: pods end by priority, lowest first, while logind holds the shutdown
//! back.

use std::{sync::Arc, time::Duration};

use plimsoll_api::events::EventType;
use plimsoll_node_config::NodeSettings;
use plimsoll_node_host::systemd::shutdown::Inhibitor;
use plimsoll_node_pod::{PodExt, SYSTEM_CRITICAL_PRIORITY, after};
use tokio::{sync::watch, time::Instant};

use crate::{context::Context, pod::Verdict, roster::Handle};

/// The time that the ended pods' statuses get to reach the API.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// Each stage's lowest priority, and its time.
fn stages(settings: &NodeSettings) -> Vec<(i32, Duration)> {
    let critical = settings.shutdown_grace_period_critical_pods;
    match &settings.shutdown_grace_period_by_pod_priority[..] {
        [] => vec![
            (0, settings.shutdown_grace_period.saturating_sub(critical)),
            (SYSTEM_CRITICAL_PRIORITY, critical),
        ],
        given => given
            .iter()
            .map(|stage| {
                (
                    stage.priority,
                    Duration::from_secs(stage.shutdown_grace_period_seconds),
                )
            })
            .collect(),
    }
}

/// Returns whether the node is shutting down.
pub fn start(context: &Arc<Context>, roster: Handle) -> watch::Receiver<bool> {
    let (sender, shutting_down) = watch::channel(false);
    let (context, stages) = (context.clone(), stages(&context.settings));
    let total: Duration = stages
        .iter()
        .map(|(_, time)| *time)
        .fold(Duration::ZERO, Duration::saturating_add);
    if total.is_zero() {
        return shutting_down;
    }
    tokio::spawn(async move {
        let mut inhibitor = Inhibitor::start(total);
        let mut begins = inhibitor.next().await;
        loop {
            let message = if begins {
                "Shutdown manager detected shutdown event"
            } else {
                "Shutdown manager detected shutdown cancellation"
            };
            context.node_event(EventType::Normal, "Shutdown", message.into());
            sender.send_replace(begins);
            context.cache.set_writing(!begins);
            roster.set_shutting_down(begins);
            if begins {
                tokio::select! {
                    () = end_pods(&roster, &stages) => inhibitor.release(),
                    next = inhibitor.next() => {
                        begins = next;
                        continue;
                    }
                }
            }
            begins = inhibitor.next().await;
        }
    });
    shutting_down
}

async fn end_pods(roster: &Handle, stages: &[(i32, Duration)]) {
    for (index, (_, time)) in stages.iter().enumerate() {
        let (deadline, next) = (
            after(Instant::now(), *time),
            stages.get(index + 1).map(|(priority, _)| *priority),
        );
        let mut views = roster.views();
        views.retain(|view| {
            let pod = &view.borrow().pod;
            // A static pod's class is not turned into a number, as the API server would.
            let class = pod
                .spec()
                .priority_class_name
                .as_deref()
                .is_some_and(|name| name.starts_with("system-"));
            let priority =
                pod.spec()
                    .priority
                    .unwrap_or(if class { SYSTEM_CRITICAL_PRIORITY } else { 0 });
            next.is_none_or(|next| priority < next)
        });
        for view in &views {
            let message = "Pod was terminated in response to imminent node shutdown.".into();
            // A stage with no time still sends the signal first.
            let grace = Some(Duration::from_secs(1).max(*time));
            let verdict = Verdict {
                reason: "Terminated".into(),
                message,
                grace,
                disruption: true,
            };
            roster.end(view.borrow().pod.uid(), verdict);
        }
        for view in &mut views {
            let ended = view.wait_for(|view| {
                matches!(view.status.phase.as_deref(), Some("Failed" | "Succeeded"))
            });
            let _ = tokio::time::timeout_at(deadline, async { drop(ended.await) }).await;
        }
    }
    tokio::time::sleep(LAST_WORDS).await;
}
