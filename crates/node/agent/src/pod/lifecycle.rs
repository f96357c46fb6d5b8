//! How far a pod and its containers have come, by Kubernetes' rules for restarts, readiness and
//! initialisation. The plan and the status both ask here, so they can't disagree.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, Pod};
use plimsoll_base::Backoff;
use plimsoll_model::{PodPhase, items, requests::is_sidecar};
use plimsoll_node_pod::{ContainerKind, PodContainer, PodExt};

use super::{
    observed::{ContainerRun, ContainerRunState, ObservedPod, Unhealthy},
    restart_policy::{RestartPolicy, rule_restarts},
};
use crate::spec::resources::ResourceAllocation;

const FIRST_CRASH_BACK_OFF: Duration = Duration::from_secs(10);
/// A run that lasts this long resets the crash back-off.
const BACK_OFF_RESET_AFTER: Duration = Duration::from_secs(600);
const SANDBOX_BACK_OFF: Backoff =
    Backoff::without_jitter(Duration::from_secs(1), Duration::from_secs(10));

/// The pause before a crashed container runs again, which shows as `CrashLoopBackOff`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CrashBackOff {
    pub length: Duration,
    pub until: Timestamp,
}

/// Answers questions about a pod from its spec and from what was observed of it.
#[derive(Clone, Copy)]
pub struct Lifecycle<'a> {
    pub pod: &'a Pod,
    pub observed: &'a ObservedPod,
}

/// Restarts.
impl<'a> Lifecycle<'a> {
    /// The container's own restart policy, or else its pod's.
    pub fn restart_policy(&self, container: &PodContainer) -> RestartPolicy {
        RestartPolicy::of_container(self.pod, &container.container)
    }

    /// The container's latest run, if that was in the newest sandbox.
    pub fn run_in_newest_sandbox(&self, container: &PodContainer) -> Option<&'a ContainerRun> {
        let sandbox = self.observed.sandboxes.first()?;
        let run = self.observed.latest_run(container.name())?;
        (run.sandbox_id == sandbox.id).then_some(run)
    }

    /// Describes the change to the container's spec that only a new run can take up, if there is
    /// one.
    pub fn spec_change(
        &self,
        container: &PodContainer,
        run: &ContainerRun,
    ) -> Option<&'static str> {
        let is_long_running = matches!(
            container.kind,
            ContainerKind::Regular | ContainerKind::Sidecar
        );
        if is_long_running && run.image != container.image() {
            return Some("definition changed");
        }
        let resized = items(&container.container.resize_policy)
            .iter()
            .filter(|policy| policy.restart_policy == "RestartContainer")
            .any(|policy| {
                let wanted = ResourceAllocation::of(&container.container);
                run.tracked.size.changes(&wanted, &policy.resource_name)
            });
        (resized && !run.removed).then_some("resize requires restart")
    }

    /// Whether a container that has ended is to run again, as long as its pod goes on.
    pub fn should_restart(&self, container: &PodContainer, run: &ContainerRun) -> bool {
        // A container that we stopped hasn't finished its work, whatever its exit code.
        let succeeded = run.has_succeeded(container.kind) && !run.is_stopping();
        match (container.kind, self.restart_policy(container)) {
            (ContainerKind::Ephemeral, _) => false,
            (ContainerKind::Init, _) if succeeded => false,
            _ if is_restarted_by_rule(container, run) => true,
            (ContainerKind::Sidecar, _) | (ContainerKind::Regular, RestartPolicy::Always) => true,
            (ContainerKind::Regular, RestartPolicy::Never) => {
                run.is_stopping() && self.spec_change(container, run).is_some()
            }
            (_, RestartPolicy::Never) => false,
            _ => !succeeded,
        }
    }

    /// Whether the container runs again although the API server would take its end for final, and
    /// would refuse any later state.
    pub fn restarts_despite_policy(&self, container: &PodContainer, run: &ContainerRun) -> bool {
        let looks_final = match self.restart_policy(container) {
            _ if is_restarted_by_rule(container, run) => false,
            RestartPolicy::Never => true,
            RestartPolicy::OnFailure => run.exited_with_zero(),
            RestartPolicy::Always => false,
        };
        looks_final
            && container.kind != ContainerKind::Sidecar
            && self.should_restart(container, run)
    }

    /// How many crashes in a row the run after `run` will have behind it.
    pub fn crashes_after(&self, container: &PodContainer, run: &ContainerRun) -> u32 {
        let finished_at = run.exit().and_then(|exit| exit.at);
        let ran_long = run.started_at.zip(finished_at).is_some_and(|(start, end)| {
            end.duration_since(start).unsigned_abs() >= BACK_OFF_RESET_AFTER
        });
        let has_changed =
            run.image != container.image() || self.spec_change(container, run).is_some();
        if has_changed || (was_cut_short(run) && run.attempt == 0) {
            0
        } else if ran_long {
            1
        } else {
            run.crashes.saturating_add(1)
        }
    }

    /// The back-off that the container is still in after `run`. The first restart comes at once.
    /// Later ones wait twice as long each time, up to `max`.
    pub fn crash_back_off(
        &self,
        container: &PodContainer,
        run: &ContainerRun,
        max: Duration,
        now: Timestamp,
    ) -> Option<CrashBackOff> {
        let earlier_crashes = self.crashes_after(container, run).saturating_sub(1);
        let length =
            Backoff::without_jitter(FIRST_CRASH_BACK_OFF, max).after_failures(earlier_crashes);
        // An end in the future means that the clock was set back.
        let finished_at = run.exit()?.at.filter(|end| *end <= now)?;
        // As under kubelet, a run that we stopped has served the back-off if the run before it ended
        // that long ago.
        let previous = self.observed.runs_of(container.name()).nth(1);
        let previous_end = previous.and_then(|previous| previous.exit()?.at);
        let has_served = was_cut_short(run)
            && previous_end
                .is_some_and(|end| finished_at.duration_since(end).unsigned_abs() >= length);
        let until = finished_at.checked_add(length).ok()?;
        (now < until && !has_served).then_some(CrashBackOff { length, until })
    }

    /// The time before which no new sandbox is made. The first replacement comes at once, and so
    /// does that of a sandbox that lasted. Without this, a pod whose sandboxes never work would
    /// keep the runtime busy.
    pub fn sandbox_back_off(&self, now: Timestamp) -> Option<Timestamp> {
        let last = self
            .observed
            .sandboxes
            .first()
            .filter(|last| last.created_at <= now)?;
        let length = SANDBOX_BACK_OFF.after_failures(last.attempt);
        let until = last.created_at.checked_add(length).ok()?;
        (now < until).then_some(until)
    }
}

fn is_restarted_by_rule(container: &PodContainer, run: &ContainerRun) -> bool {
    run.exit()
        .is_some_and(|exit| rule_restarts(&container.container, exit.code))
}

/// Whether we stopped the run after it had started well, for a probe or for a lost sandbox.
fn was_cut_short(run: &ContainerRun) -> bool {
    run.is_stopping() && run.tracked.unhealthy != Some(Unhealthy::PostStartHook)
}

/// Readiness and initialisation.
impl Lifecycle<'_> {
    /// Whether the container runs, and its postStart hook, if it has one, is done.
    pub fn is_past_post_start(&self, container: &PodContainer, run: &ContainerRun) -> bool {
        let hooks = container.container.lifecycle.as_ref();
        let has_hook = hooks.is_some_and(|hooks| hooks.post_start.is_some());
        run.state == ContainerRunState::Running && (run.tracked.post_start_done || !has_hook)
    }

    /// Whether the container has passed its startup probe too.
    pub fn has_started(&self, container: &PodContainer, run: &ContainerRun) -> bool {
        self.is_past_post_start(container, run)
            && (container.container.startup_probe.is_none() || run.tracked.started == Some(true))
    }

    pub fn is_ready(&self, container: &PodContainer, run: &ContainerRun) -> bool {
        match container.kind {
            ContainerKind::Ephemeral => false,
            ContainerKind::Init => run.has_succeeded(container.kind),
            ContainerKind::Regular | ContainerKind::Sidecar => {
                let sandbox = self.observed.ready_sandbox();
                let passes_probe = container.container.readiness_probe.is_none()
                    || run.tracked.ready == Some(true);
                self.has_started(container, run)
                    && sandbox.is_some_and(|sandbox| sandbox.id == run.sandbox_id)
                    && passes_probe
            }
        }
    }

    /// Whether the pod is initialised, or was until its last sidecar was stopped. An init container
    /// that we stopped hasn't done its work, even if it exits with 0.
    pub fn was_initialised(&self) -> bool {
        let init_containers = items(&self.pod.spec().init_containers);
        let was_started = |last: &Container| {
            self.observed.latest_run(&last.name).is_some_and(|run| {
                was_cut_short(run)
                    && (last.startup_probe.is_none() || run.tracked.started == Some(true))
            })
        };
        let was_stopped = |last: &Container| {
            self.observed
                .latest_run(&last.name)
                .is_some_and(|run| run.is_stopping())
        };
        match init_containers.last() {
            Some(last) if is_sidecar(last) && was_started(last) => true,
            Some(last) if !is_sidecar(last) && was_stopped(last) => false,
            _ => self.pending_init_container().is_none(),
        }
    }

    /// The index of the init container or sidecar that the later containers wait for. It is `None`
    /// once the pod is initialised.
    pub fn pending_init_container(&self) -> Option<usize> {
        let containers: Vec<_> = self
            .pod
            .all_containers()
            .filter(|container| container.kind != ContainerKind::Ephemeral)
            .collect();
        // All containers before the furthest one that has run were done, even if they have crashed
        // or been removed since.
        let furthest = containers
            .iter()
            .rposition(|container| self.run_in_newest_sandbox(container).is_some())
            .unwrap_or(0);
        let is_pending = |container: &PodContainer| {
            let run = self.run_in_newest_sandbox(container);
            match container.kind {
                ContainerKind::Init => !run.is_some_and(|run| self.is_ready(container, run)),
                ContainerKind::Sidecar => !run.is_some_and(|run| self.has_started(container, run)),
                _ => false,
            }
        };
        let mut remaining = containers.iter().enumerate().skip(furthest);
        remaining.find_map(|(index, container)| is_pending(container).then_some(index))
    }
}

/// The pod as a whole.
impl<'a> Lifecycle<'a> {
    fn regular_containers(&self) -> impl Iterator<Item = PodContainer<'a>> + use<'a> {
        self.pod
            .all_containers()
            .filter(|container| container.kind == ContainerKind::Regular)
    }

    fn latest_run(&self, container: &PodContainer) -> Option<&'a ContainerRun> {
        self.observed.latest_run(container.name())
    }

    pub fn any_regular_container_has_run(&self) -> bool {
        self.regular_containers()
            .any(|container| self.latest_run(&container).is_some())
    }

    pub fn all_regular_containers_have_run(&self) -> bool {
        self.regular_containers()
            .all(|container| self.latest_run(&container).is_some())
    }

    /// The container's latest run, if that has ended and no other will follow.
    fn final_run(&self, container: &PodContainer) -> Option<&'a ContainerRun> {
        self.latest_run(container)
            .filter(|run| run.exit().is_some() && !self.should_restart(container, run))
    }

    /// Whether an init container has failed for good.
    pub fn has_failed_to_initialise(&self) -> bool {
        self.pod.all_containers().any(|container| {
            container.kind == ContainerKind::Init
                && self
                    .final_run(&container)
                    .is_some_and(|run| !run.has_succeeded(container.kind))
        })
    }

    /// Whether the pod has nothing more to run.
    pub fn is_finished(&self) -> bool {
        // A new sandbox would run all the containers again, which this policy forbids. As under
        // kubelet, the containers' own policies have no say in that.
        let lost_its_sandbox = RestartPolicy::of_pod(self.pod) == RestartPolicy::Never
            && self.observed.ready_sandbox().is_none()
            && self.observed.runs.iter().any(|run| !run.is_unstarted());
        lost_its_sandbox
            || self
                .regular_containers()
                .all(|container| self.final_run(&container).is_some())
            || self.has_failed_to_initialise()
    }

    /// The phase that the pod's exit codes give it, if it ends now.
    pub fn terminal_phase(&self) -> PodPhase {
        let succeeded = |container| {
            self.latest_run(&container)
                .is_some_and(ContainerRun::exited_with_zero)
        };
        if self.regular_containers().all(succeeded) {
            PodPhase::Succeeded
        } else {
            PodPhase::Failed
        }
    }
}
