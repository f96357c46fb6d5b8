//! The worker's part between what it knows and what others see: the node's own port, the API and
//! the offline cache.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use plimsoll_node_pod::{PodExt, after};
use plimsoll_node_server::PodView;
use tokio::time::Instant;

use super::{CACHED, Message, Worker};
use crate::{
    images::ERR_IMAGE_PULL,
    pinning,
    pod::{
        Failure,
        lifecycle::{BackOff, Outcome},
        plan::Action,
        status,
    },
    spec::support,
};

/// A failed pull shows as such for this long, and then as a back-off.
const PULL_ERROR_SHOWN: Duration = Duration::from_secs(3);

impl Worker {
    pub(super) fn show(&mut self, now: Instant, wall: Timestamp) {
        let (previous, waiting) = (self.previous_status(), self.waiting(now));
        let (pod, context) = (self.scope.pod.clone(), self.scope.context.clone());
        let ended = self.ending.as_ref().is_some_and(|ending| ending.released);
        let status = match self.reporter.remote() {
            // The last word on a pod stands, whatever has been cleared away since.
            Some(remote) if remote.is_final() && !pod.is_static() && is_settled(&remote.status) => {
                remote.status.clone()
            }
            _ => self.status(&previous, &waiting, ended, wall),
        };
        let status = if status == *previous {
            previous
        } else {
            Arc::new(status)
        };
        if matches!(status.phase.as_deref(), Some("Running" | "Succeeded")) {
            context.stats.metrics.record_pod_start(&mut self.stopwatch);
        }
        let sandbox_id = self.observed.sandbox().map(|sandbox| sandbox.id.clone());
        let changed = self.view.send_if_modified(|view| {
            let same = Arc::ptr_eq(&view.pod, &pod)
                && Arc::ptr_eq(&view.status, &status)
                && view.sandbox_id == sandbox_id;
            *view = PodView {
                pod: pod.clone(),
                status: status.clone(),
                sandbox_id,
            };
            !same
        });
        if self.desired.removed {
            return context.cache.remove(CACHED, pod.uid().as_str());
        }
        if (changed || !self.cached)
            && context.cache.is_on()
            && self.desired.admitted
            && !pod.is_static()
        {
            context.cache.put(
                CACHED,
                pod.uid().as_str(),
                &Pod {
                    status: Some((*status).clone()),
                    ..(*pod).clone()
                },
            );
            self.cached = true;
        }

        let has_news =
            self.desired.admitted || self.desired.held.is_some() || self.ending.is_some();
        let Some(client) = context.client.clone().filter(|_| has_news) else {
            return;
        };
        match self.reporter.next(
            &status,
            ended && pod.metadata.deletion_timestamp.is_some(),
            context.starts.urgent_work.is_active(),
            now,
        ) {
            Ok(write) => {
                let inbox = self.inbox.clone();
                tokio::spawn(async move {
                    drop(inbox.send(Message::Reported(write.send(&client, &pod).await)))
                });
            }
            Err(Some(later)) => self.wake_at(later),
            Err(None) => {}
        }
    }

    fn status(
        &self,
        previous: &PodStatus,
        waiting: &[(String, Failure)],
        ended: bool,
        now: Timestamp,
    ) -> PodStatus {
        let (nothing, health) = (PodStatus::default(), self.scope.context.health.borrow());
        let remote = self
            .reporter
            .remote()
            .map_or(&nothing, |remote| &remote.status);
        let verdict = self
            .ending
            .as_ref()
            .and_then(|ending| ending.verdict.as_ref());
        let outcome = match remote
            .phase
            .as_deref()
            .filter(|_| !self.scope.pod.is_static())
        {
            Some("Succeeded") => Some(Outcome::Succeeded),
            Some("Failed") => Some(Outcome::Failed),
            _ => ended.then(|| {
                if verdict.is_some() {
                    Outcome::Failed
                } else {
                    self.life().result()
                }
            }),
        };
        let resize_error = self
            .slots
            .failures()
            .find(|(action, ..)| matches!(action, Action::Resize { .. }));
        let held = self
            .desired
            .held
            .as_ref()
            .filter(|_| self.ending.is_none())
            .map(|(reason, message)| (*reason, &**message));
        status::build(&status::Inputs {
            life: self.life(),
            previous,
            remote,
            outcome,
            ending: self.ending.is_some(),
            verdict,
            obstacle: self
                .unsupported
                .as_deref()
                .map(|fields| (support::REASON, fields))
                .or(held),
            is_held: held.is_some(),
            waiting,
            resize_pending: self.desired.resize_pending.as_ref(),
            resize_error: resize_error.map(|(_, failure, _)| failure.message.as_str()),
            addresses: self.addresses(),
            runtime: &health.name,
            recursive_read_only: health.has_recursive_read_only(""),
            now,
        })
    }

    /// Why containers, by name, aren't starting.
    fn waiting(&mut self, now: Instant) -> Vec<(String, Failure)> {
        let pod = self.scope.pod.clone();
        let backing_off = self
            .back_offs
            .iter()
            .map(|(name, BackOff { length, until })| {
                let (minutes, seconds) = (length.as_secs() / 60, length.as_secs() % 60);
                let length = if minutes > 0 {
                    format!("{minutes}m{seconds}s")
                } else {
                    format!("{seconds}s")
                };
                let message = format!(
                    "back-off {length} restarting failed container={name} pod={}",
                    pod.long_name()
                );
                (
                    name.clone(),
                    Failure::new(
                        "CrashLoopBackOff",
                        format!("{message}; next try at {until:.0}"),
                    ),
                )
            });
        let mut waiting: Vec<_> = backing_off.collect();
        let sandbox = self
            .slots
            .failures()
            .find(|(action, ..)| matches!(action, Action::RunSandbox { .. }));
        if let Some((_, failure, _)) =
            sandbox.filter(|(_, failure, _)| failure.reason == pinning::WAITING)
        {
            waiting.extend(
                pod.all_containers()
                    .map(|member| (member.name().into(), failure.clone())),
            );
        }
        let failed = self
            .slots
            .failures()
            .filter_map(|(action, failure, at)| match action {
                Action::Start { name, image, .. } => {
                    Some((name.clone(), image.clone(), failure.clone(), at))
                }
                _ => None,
            });
        for (name, image, mut failure, at) in failed.collect::<Vec<_>>() {
            let shown_until = after(at, PULL_ERROR_SHOWN);
            if failure.reason == ERR_IMAGE_PULL && now < shown_until {
                self.wake_at(shown_until);
            } else if failure.reason == ERR_IMAGE_PULL {
                let message = format!("Back-off pulling image {image:?}");
                if self.is_news(format!("pull {name}"), format!("{at:?}")) {
                    self.scope.container(&name).note("BackOff", message.clone());
                }
                failure = Failure::new(
                    "ImagePullBackOff",
                    format!("{message}: {ERR_IMAGE_PULL}: {}", failure.message),
                );
            }
            waiting.push((name, failure));
        }
        waiting
    }
}

/// Whether a final status was complete. Someone else may have set only the phase.
fn is_settled(status: &PodStatus) -> bool {
    let running = |container: &k8s_openapi::api::core::v1::ContainerStatus| {
        container
            .state
            .as_ref()
            .is_some_and(|state| state.running.is_some())
    };
    status.start_time.is_some() && !crate::pod::adopt::container_statuses(status).any(running)
}
