//! Graceful node shutdown. While logind holds the shutdown back, pods end in stages by priority,
//! lowest first.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use plimsoll_model::PodPhase;
use plimsoll_node_config::NodeSettings;
use plimsoll_node_host::systemd::shutdown::Inhibitor;
use plimsoll_node_objects::OfflineCache;
use plimsoll_node_pod::{NodeEvents, PodExt, SYSTEM_CRITICAL_PRIORITY, after};
use tokio::{sync::watch, time::Instant};

use crate::{pod::KillRequest, pod_manager::PodManagerHandle};

/// How long the statuses of the ended pods get to reach the API server.
const STATUS_FLUSH_TIME: Duration = Duration::from_secs(1);
/// Even in a stage that has no time, containers get their signal before they are killed.
const MIN_GRACE_PERIOD: Duration = Duration::from_secs(1);

/// The pods from one priority up to the next stage's. The first stage has all lower ones too.
struct Stage {
    priority: i32,
    duration: Duration,
}

fn stages(settings: &NodeSettings) -> Vec<Stage> {
    let stage = |priority, duration| Stage { priority, duration };
    let by_priority = &settings.shutdown_grace_period_by_pod_priority;
    if by_priority.is_empty() {
        let critical = settings.shutdown_grace_period_critical_pods;
        let others = settings.shutdown_grace_period.saturating_sub(critical);
        return vec![stage(0, others), stage(SYSTEM_CRITICAL_PRIORITY, critical)];
    }
    by_priority
        .iter()
        .map(|given| {
            stage(
                given.priority,
                Duration::from_secs(given.shutdown_grace_period_seconds),
            )
        })
        .collect()
}

/// Listens for shutdowns if the settings give pods any time. The result follows whether the node is
/// shutting down.
pub fn start(
    settings: &NodeSettings,
    pods: PodManagerHandle,
    cache: OfflineCache,
    events: NodeEvents,
) -> watch::Receiver<bool> {
    let (sender, receiver) = watch::channel(false);
    let stages = stages(settings);
    let total = stages
        .iter()
        .map(|stage| stage.duration)
        .fold(Duration::ZERO, Duration::saturating_add);
    if total.is_zero() {
        return receiver;
    }
    tokio::spawn(async move {
        let mut inhibitor = Inhibitor::start(total);
        let mut is_shutting_down = inhibitor.next().await;
        loop {
            let message = if is_shutting_down {
                "Shutdown manager detected shutdown event"
            } else {
                "Shutdown manager detected shutdown cancellation"
            };
            events.normal("Shutdown", message.into());
            sender.send_replace(is_shutting_down);
            // The offline cache keeps the pods as running, so that they start after the reboot.
            cache.set_writing(!is_shutting_down);
            pods.set_shutting_down(is_shutting_down);
            if is_shutting_down {
                tokio::select! {
                    () = end_pods(&pods, &stages) => inhibitor.release(),
                    next = inhibitor.next() => {
                        is_shutting_down = next;
                        continue;
                    }
                }
            }
            is_shutting_down = inhibitor.next().await;
        }
    });
    receiver
}

async fn end_pods(pods: &PodManagerHandle, stages: &[Stage]) {
    for (index, stage) in stages.iter().enumerate() {
        let deadline = after(Instant::now(), stage.duration);
        let mut views = pods.views();
        if let Some(next) = stages.get(index + 1) {
            views.retain(|view| priority(&view.borrow().pod) < next.priority);
        }
        for view in &views {
            let request = KillRequest {
                reason: "Terminated".into(),
                message: "Pod was terminated in response to imminent node shutdown.".into(),
                grace_period: Some(stage.duration.max(MIN_GRACE_PERIOD)),
                is_disruption: true,
            };
            pods.kill(view.borrow().pod.uid(), request);
        }
        for view in &mut views {
            let ended = view.wait_for(|view| PodPhase::of(&view.status).is_terminal());
            drop(tokio::time::timeout_at(deadline, ended).await);
        }
    }
    tokio::time::sleep(STATUS_FLUSH_TIME).await;
}

/// No API server has turned a static pod's priority class into a number, so that is done here.
fn priority(pod: &Pod) -> i32 {
    let class = pod
        .spec()
        .priority_class_name
        .as_deref()
        .unwrap_or_default();
    let of_class = if class.starts_with("system-") {
        SYSTEM_CRITICAL_PRIORITY
    } else {
        0
    };
    pod.spec().priority.unwrap_or(of_class)
}
