//! The worker's part between the plan and the runtime: beginning actions, and taking in their
//! results.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use plimsoll_node_pod::{PodExt, after, downward::Addresses};
use plimsoll_node_volumes::PodVolumeStatus;
use tokio::time::Instant;

use super::{Message, Milestone, Volumes, Worker};
use crate::{
    pod::{
        act::{Done, Job, POST_START_FAILED},
        plan::{self, Action},
        status::in_node_order,
    },
    spec::resources::ResourceAllocation,
};

impl Worker {
    /// Begins what the plan asks for.
    pub(super) fn act(&mut self, now: Instant, wall: Timestamp) {
        let (pod, context) = (self.scope.pod.clone(), self.scope.context.clone());
        for id in std::mem::take(&mut self.answered) {
            if let Some(notes) = self.observed.notes(&id) {
                notes.start_answered = true;
            }
        }
        let failing = self
            .slots
            .failures()
            .filter_map(|(action, ..)| match action {
                Action::Start { name, .. } => Some(name.as_str()),
                _ => None,
            });
        let failing: HashSet<_> = failing.collect();
        let network_problem = context
            .health
            .borrow()
            .network_problem
            .clone()
            .filter(|_| !pod.on_host_network());
        // A new ephemeral container may be the first to mount a volume.
        let served = |served: &k8s_openapi::api::core::v1::Pod| {
            served.container_names().count() == pod.container_names().count()
        };
        let mut plan = plan::plan(&plan::Inputs {
            pod: &pod,
            observed: &self.observed,
            may_start: matches!(&self.volumes, Volumes::Kept(_, Some(PodVolumeStatus::Ready(version))) if served(version)),
            may_run_sandbox: network_problem.is_none()
                && matches!(self.volumes, Volumes::Kept(_, Some(_))),
            end_by: self.ending.as_ref().map(|ending| ending.by),
            released: self.ending.as_ref().is_some_and(|ending| ending.released),
            removed: self.desired.removed,
            cgroup: self.cgroup,
            failing: &failing,
            back_off_cap: context
                .settings
                .crash_loop_back_off
                .max_container_restart_period,
            now,
            wall,
        });
        if let Some(problem) =
            network_problem.filter(|_| self.ending.is_none() && self.observed.sandbox().is_none())
            && self.is_news("network".into(), String::new())
        {
            self.scope.warn(
                "NetworkNotReady",
                format!("network is not ready: {problem}"),
            );
        }
        for (id, why) in plan.stopping {
            if let Some(run) = self.observed.instances.iter_mut().find(|run| run.id == id) {
                run.notes.stopping_since = Some(now);
                self.scope.container(&run.name).note("Killing", why);
            }
        }
        let instant_of = |due: Timestamp| {
            after(
                now,
                Duration::try_from(due.duration_since(wall)).unwrap_or_default(),
            )
        };
        if let Some(due) = plan.sandbox_due {
            self.wake_at(instant_of(due));
        }
        for (name, back_off) in &plan.back_offs {
            self.wake_at(instant_of(back_off.until));
            if self.is_news(format!("restart {name}"), back_off.until.to_string()) {
                let message = format!(
                    "Back-off restarting failed container {name} in pod {}",
                    pod.long_name()
                );
                self.scope.container(name).warn("BackOff", message);
            }
        }

        plan.actions.retain(|action| {
            *action != Action::Release || matches!(self.volumes, Volumes::Unneeded)
        });
        let mut snapshot = None;
        for (action, cancel) in self.slots.admit(plan.actions, self.ending.is_some(), now) {
            let kill = self
                .desired
                .verdict
                .as_ref()
                .is_some_and(|verdict| verdict.grace == Some(Duration::ZERO));
            let (scope, observed) = (
                self.scope.clone(),
                snapshot
                    .get_or_insert_with(|| Arc::new(self.observed.clone()))
                    .clone(),
            );
            let job = Job {
                scope,
                observed,
                addresses: self.addresses(),
                kill,
                cancel,
                stopwatch: self.stopwatch.clone(),
            };
            let inbox = self.inbox.clone();
            tokio::spawn(async move {
                let done = job.run(&action).await;
                let _ = inbox.send(Message::Acted(Box::new((action, done))));
            });
        }
        if let Some(at) = self.slots.next_retry(now) {
            self.wake_at(at);
        }
        self.back_offs = plan.back_offs;
    }

    /// Whether `news` differs from what was last announced about `subject`.
    pub(super) fn is_news(&mut self, subject: String, news: String) -> bool {
        self.announced.insert(subject, news.clone()) != Some(news)
    }

    pub(super) fn acted(&mut self, action: Action, done: Done) {
        let succeeded = done.failure.is_none() && !done.cancelled;
        self.answered.extend(done.answered);
        match &action {
            Action::PostStart { id, .. } | Action::PreStop { id, .. } => {
                if let Some(notes) = self.observed.notes(id) {
                    if done
                        .failure
                        .as_ref()
                        .is_some_and(|failure| failure.reason == POST_START_FAILED)
                    {
                        notes.post_start_failed();
                    }
                    let after = matches!(action, Action::PostStart { .. });
                    *if after {
                        &mut notes.post_start_done
                    } else {
                        &mut notes.pre_stop_done
                    } |= succeeded;
                }
            }
            _ if !succeeded => {}
            Action::RunSandbox { size, attempt } => {
                self.cgroup = Some(*size);
                if *attempt == 0 {
                    self.stopwatch.sandbox_ready();
                }
            }
            Action::StopSandbox { id } => {
                self.observed
                    .sandboxes
                    .iter_mut()
                    .filter(|sandbox| sandbox.id == *id)
                    .for_each(|sandbox| sandbox.stopped = true);
            }
            Action::Resize { pod, containers } => {
                self.cgroup = Some(*pod);
                containers
                    .iter()
                    .for_each(|(id, size)| self.set_size(id, *size));
            }
            Action::Release | Action::Purge => {
                if let Some(ending) = &mut self.ending {
                    (ending.released, ending.purged) = (true, action == Action::Purge);
                    (self.tell)(Milestone::Released);
                }
            }
            _ => {}
        }
        self.stale |= !matches!(
            action,
            Action::Resize { .. } | Action::Release | Action::Purge
        );
        self.slots.finish(&action, done.failure, Instant::now());
    }

    fn set_size(&mut self, id: &str, size: ResourceAllocation) {
        if let Some(notes) = self.observed.notes(id) {
            notes.size = size;
        }
    }

    pub(super) fn addresses(&self) -> Addresses {
        let host: Vec<_> = self
            .scope
            .context
            .facts
            .borrow()
            .ips
            .iter()
            .map(ToString::to_string)
            .collect();
        let pod = match self.observed.sandboxes.first() {
            _ if self.scope.pod.on_host_network() => host.clone(),
            Some(sandbox) => in_node_order(&sandbox.ips, &host),
            None => Vec::new(),
        };
        Addresses { pod, host }
    }
}
