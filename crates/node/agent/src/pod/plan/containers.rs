//! Decides which of a pod's sandboxes and containers to start, stop, resize and remove.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use plimsoll_node_pod::{ContainerKind, PodContainer, PodExt, after, seconds};
use tokio::time::Instant;

use super::{NewStop, PlanInputs, PodPlan};
use crate::{
    pod::{
        action::{Action, ContainerStart, GracePeriod},
        lifecycle::Lifecycle,
        observed::{ContainerRun, ContainerRunState, ObservedPod, Unhealthy},
        probes::ProbeKind,
        restart_policy::RestartPolicy,
        state::{TerminationStage, VolumeTaskState},
    },
    spec::resources::ResourceAllocation,
};

/// How many runs of each container are kept, for `kubectl logs` and `kubectl logs --previous`.
const RUNS_KEPT: usize = 2;
/// A container gets this long between the signal and the kill, even after a slow preStop hook.
const MIN_TIME_AFTER_SIGNAL: Duration = Duration::from_secs(2);

/// Adds the actions to `plan`, whose termination must be decided already.
pub(super) fn plan_containers(inputs: &PlanInputs, plan: &mut PodPlan) {
    let state = inputs.state;
    let is_supported = state.unsupported.is_none();
    let mut planner = Planner {
        inputs,
        pod: state.pod(),
        observed: &state.observed,
        lifecycle: state.lifecycle(),
        containers: state.pod().containers_by_name(),
        may_start_containers: is_supported && state.volumes.is_ready_for_containers(state.pod()),
        may_run_sandbox: is_supported
            && state.volumes.is_ready_for_sandbox()
            && inputs.has_network(),
        plan,
    };
    match state.observed.ready_sandbox() {
        _ if planner.plan.termination.is_some() => planner.terminate(),
        Some(sandbox) => planner.sync_containers(&sandbox.id),
        None => planner.replace_sandbox(),
    }
    planner.collect_garbage();
}

struct Planner<'a> {
    inputs: &'a PlanInputs<'a>,
    pod: &'a Pod,
    observed: &'a ObservedPod,
    lifecycle: Lifecycle<'a>,
    containers: BTreeMap<&'a str, PodContainer<'a>>,
    /// Whether the pod is supported, and its volumes are ready, which they only get once it is
    /// admitted.
    may_start_containers: bool,
    may_run_sandbox: bool,
    plan: &'a mut PodPlan,
}

/// Stopping and removing.
impl Planner<'_> {
    fn is_released(&self) -> bool {
        let termination = self.plan.termination.as_ref();
        termination.is_some_and(|termination| termination.stage >= TerminationStage::Released)
    }

    fn terminate(&mut self) {
        if !self.stop_everything() {
            return;
        }
        let state = self.inputs.state;
        if !self.is_released() {
            // While their task lives, it could write to the volumes again.
            if state.volumes.task == VolumeTaskState::Stopped {
                self.plan.actions.push(Action::ReleaseResources);
            }
        } else if state.desired.removed
            && self.observed.sandboxes.is_empty()
            && self.observed.runs.iter().all(|run| run.removed)
        {
            self.plan.actions.push(Action::RemoveFiles);
        }
    }

    /// Stops the containers, the sidecars last and in reverse order, and then the sandboxes.
    /// Returns whether all that is done.
    fn stop_everything(&mut self) -> bool {
        let observed = self.observed;
        let sidecar_indexes: BTreeMap<_, _> = self
            .pod
            .container_names()
            .zip(self.pod.all_containers())
            .filter(|(_, container)| container.kind == ContainerKind::Sidecar)
            .enumerate()
            .map(|(index, (name, _))| (name, index))
            .collect();
        // The containers of the highest rank get their signal first.
        let rank = |run: &ContainerRun| {
            sidecar_indexes
                .get(&*run.name)
                .copied()
                .unwrap_or(usize::MAX)
        };
        // As under kubelet, no sidecar waits for an init container or an ephemeral one.
        let is_waited_for = |run: &&ContainerRun| {
            let container = self.containers.get(&*run.name);
            container.is_none_or(|own| {
                matches!(own.kind, ContainerKind::Regular | ContainerKind::Sidecar)
            })
        };
        let highest = observed.live_runs().filter(is_waited_for).map(rank).max();
        if observed.has_live_runs() {
            for run in observed.live_runs() {
                self.stop(run, None, Some(rank(run)) >= highest);
            }
            return false;
        }
        for sandbox in observed.sandboxes.iter().filter(|sandbox| !sandbox.stopped) {
            let id = sandbox.id.clone();
            self.plan.actions.push(Action::StopSandbox { id });
        }
        observed.sandboxes.iter().all(|sandbox| sandbox.stopped)
    }

    /// Runs the container's preStop hook, and then signals it once `may_signal` or its time is up.
    fn stop(&mut self, run: &ContainerRun, message: Option<String>, may_signal: bool) {
        let name = run.name.clone();
        let id = run.id.clone();
        if !run.is_stopping() {
            self.plan.new_stops.push(NewStop {
                id: id.clone(),
                name: name.clone(),
                message: message.unwrap_or_else(|| format!("Stopping container {name}")),
            });
        }
        let kill_at = self.kill_time(run);
        let hooks = self
            .containers
            .get(&*name)
            .and_then(|own| own.container.lifecycle.as_ref());
        let has_hook = hooks.is_some_and(|hooks| hooks.pre_stop.is_some());
        if has_hook && run.state == ContainerRunState::Running && !run.tracked.pre_stop_done {
            self.plan
                .actions
                .push(Action::RunPreStopHook { name, id, kill_at });
        } else if may_signal || self.inputs.now >= kill_at {
            let grace_period = GracePeriod {
                ends_at: kill_at,
                minimum: self.min_time_after_signal(),
            };
            self.plan.actions.push(Action::StopContainer {
                name,
                id,
                grace_period,
            });
        }
    }

    /// Zero if the node can't spare the pod any time at all, as in a hard eviction.
    fn min_time_after_signal(&self) -> Duration {
        match &self.inputs.state.desired.kill {
            Some(kill) if kill.grace_period == Some(Duration::ZERO) => Duration::ZERO,
            _ => MIN_TIME_AFTER_SIGNAL,
        }
    }

    /// When the container's grace period ends. A probe that failed may have a period of its own.
    fn kill_time(&self, run: &ContainerRun) -> Instant {
        let failed_probe = match (run.tracked.unhealthy, self.containers.get(&*run.name)) {
            (Some(Unhealthy::Probe(kind)), Some(container)) => kind.of(&container.container),
            _ => None,
        };
        let grace_period = failed_probe
            .and_then(|probe| probe.termination_grace_period_seconds)
            .map_or(self.pod.grace_period(), seconds);
        let own_time = after(
            run.tracked.stopping_since.unwrap_or(self.inputs.now),
            grace_period,
        );
        match &self.plan.termination {
            None => own_time,
            Some(termination) if failed_probe.is_some() => termination.kill_at.min(own_time),
            Some(termination) => termination.kill_at,
        }
    }

    /// Removes old runs and empty sandboxes, or everything once a removed pod has ended.
    fn collect_garbage(&mut self) {
        let observed = self.observed;
        let remove_all = self.inputs.state.desired.removed && self.is_released();
        let present = || observed.runs.iter().filter(|run| !run.removed);
        for run in present().filter(|run| !run.is_live()) {
            let mut surplus = observed.runs_of(&run.name).skip(RUNS_KEPT);
            if remove_all || surplus.any(|old| old.id == run.id) {
                self.plan.actions.push(Action::RemoveContainer {
                    name: run.name.clone(),
                    id: run.id.clone(),
                });
            }
        }
        let sandboxes_kept = if remove_all { 0 } else { 1 };
        for sandbox in observed.sandboxes.iter().skip(sandboxes_kept) {
            if sandbox.stopped && present().all(|run| run.sandbox_id != sandbox.id) {
                let id = sandbox.id.clone();
                self.plan.actions.push(Action::RemoveSandbox { id });
            }
        }
    }
}

/// Starting and resizing.
impl Planner<'_> {
    fn replace_sandbox(&mut self) {
        // As under kubelet, what still runs is left alone until a new sandbox can be made.
        let may_stop =
            self.may_run_sandbox || self.observed.live_runs().any(ContainerRun::is_stopping);
        if !may_stop || !self.stop_everything() || !self.may_run_sandbox {
            return;
        }
        if let Some(until) = self.lifecycle.sandbox_back_off(self.inputs.wall_time) {
            self.plan
                .wake_up
                .no_later_than(self.inputs.instant_at(until));
            return;
        }
        let last = self.observed.sandboxes.first();
        self.plan.actions.push(Action::RunSandbox {
            attempt: last.map_or(0, |last| last.attempt.saturating_add(1)),
            size: ResourceAllocation::of_pod(self.pod),
        });
    }

    /// Brings the containers in the ready sandbox in line with the spec.
    fn sync_containers(&mut self, sandbox_id: &str) {
        self.stop_superseded(sandbox_id);
        let is_cgroup_ready = self.resize();
        let pending_init = self.lifecycle.pending_init_container();

        // Containers first start in order, each after the postStart hook of the one before.
        let mut earlier_is_starting = false;
        for (index, container) in self.pod.all_containers().enumerate() {
            let last = self.observed.latest_run(container.name());
            if let Some(run) = last.filter(|run| run.is_live()) {
                if run.sandbox_id == sandbox_id {
                    earlier_is_starting |= self.sync_running(&container, run);
                }
                continue;
            }
            let is_due = match (container.kind, pending_init) {
                (ContainerKind::Init, _) => Some(index) == pending_init,
                (ContainerKind::Ephemeral, _) | (_, None) => true,
                (_, Some(pending)) => index <= pending,
            };
            let is_first_run = container.kind != ContainerKind::Ephemeral
                && self.lifecycle.run_in_newest_sandbox(&container).is_none();
            // A new sandbox runs the init containers again.
            let is_wanted = last.is_none_or(|last| {
                self.lifecycle.should_restart(&container, last)
                    || (is_first_run && container.kind == ContainerKind::Init)
            });
            let may_start = self.may_start_containers
                && is_cgroup_ready
                && !(is_first_run && earlier_is_starting);
            if is_due && is_wanted && may_start {
                let is_starting = self.start(&container, last, sandbox_id);
                let keeps_failing = self.inputs.failing_starts.contains(&container.name());
                earlier_is_starting |= is_starting && is_first_run && !keeps_failing;
            }
        }
    }

    /// Stops the runs that a newer run or sandbox has replaced, and then the old sandboxes. As
    /// under kubelet, a container that the spec doesn't name runs on until the pod ends.
    fn stop_superseded(&mut self, sandbox_id: &str) {
        let observed = self.observed;
        for run in observed.live_runs() {
            let is_latest = observed
                .latest_run(&run.name)
                .is_some_and(|latest| latest.id == run.id);
            if run.sandbox_id != sandbox_id || !is_latest {
                self.stop(run, None, true);
            }
        }
        for old in observed.sandboxes.iter().skip(1) {
            if !old.stopped && observed.live_runs().all(|run| run.sandbox_id != old.id) {
                let id = old.id.clone();
                self.plan.actions.push(Action::StopSandbox { id });
            }
        }
    }

    /// Stops a live container that is unhealthy or out of date, or runs its postStart hook. Returns
    /// whether that hook is still to run.
    fn sync_running(&mut self, container: &PodContainer, run: &ContainerRun) -> bool {
        let name = container.name();
        let spec_change = self.lifecycle.spec_change(container, run);
        let cause = match run.tracked.unhealthy {
            Some(Unhealthy::Probe(ProbeKind::Startup)) => Some("failed startup probe"),
            Some(Unhealthy::Probe(_)) => Some("failed liveness probe"),
            Some(Unhealthy::PostStartHook) => Some("failed its postStart hook"),
            None if run.state == ContainerRunState::Unknown => Some("is in an unknown state"),
            None => spec_change,
        };
        let must_stop =
            run.is_stopping() || run.tracked.unhealthy == Some(Unhealthy::PostStartHook);
        if cause.is_some() || must_stop {
            // While the node's network or the pod's volumes aren't ready, kubelet restarts nothing.
            // A probe may be failing for that very reason, and the container might not start again.
            if must_stop || (self.may_start_containers && self.may_run_sandbox) {
                let restarts = self.lifecycle.restart_policy(container) != RestartPolicy::Never
                    || spec_change.is_some();
                let then = if restarts { ", will be restarted" } else { "" };
                let message = cause.map(|cause| format!("Container {name} {cause}{then}"));
                self.stop(run, message, true);
            }
            return false;
        }
        let needs_hook = !self.lifecycle.is_past_post_start(container, run);
        if needs_hook {
            self.plan.actions.push(Action::RunPostStartHook {
                name: name.into(),
                id: run.id.clone(),
            });
        }
        needs_hook
    }

    /// Starts the run after `last`. Returns false if the container is backing off instead.
    fn start(
        &mut self,
        container: &PodContainer,
        last: Option<&ContainerRun>,
        sandbox_id: &str,
    ) -> bool {
        let inputs = self.inputs;
        let name = container.name().to_owned();
        // An init container that succeeded, and runs again for a new sandbox, has not crashed.
        let kind = container.kind;
        let crashed = last.filter(|last| kind != ContainerKind::Init || !last.has_succeeded(kind));
        let back_off = crashed.and_then(|run| {
            self.lifecycle
                .crash_back_off(container, run, inputs.max_back_off, inputs.wall_time)
        });
        if let Some(back_off) = back_off {
            self.plan
                .wake_up
                .no_later_than(inputs.instant_at(back_off.until));
            self.plan.back_offs.push((name, back_off));
            return false;
        }

        let attempt = last.map_or(0, |last| last.attempt.saturating_add(1));
        let unstarted = self
            .observed
            .all_runs_of(container.name())
            .find(|run| run.is_unstarted());
        let can_resume = |run: &ContainerRun| {
            run.state == ContainerRunState::Created
                && run.sandbox_id == sandbox_id
                && run.image == container.image()
                && run.attempt == attempt
        };
        self.plan.actions.push(match unstarted {
            Some(run) if !can_resume(run) => Action::RemoveContainer {
                name,
                id: run.id.clone(),
            },
            _ => Action::StartContainer(ContainerStart {
                name,
                image: container.image().into(),
                attempt,
                crashes: crashed.map_or(0, |run| self.lifecycle.crashes_after(container, run)),
                created: unstarted.map(|run| run.id.clone()),
            }),
        });
        true
    }

    /// Resizes the pod's cgroup and its running containers. Returns false while containers must
    /// wait for the cgroup to get its new size before they start.
    fn resize(&mut self) -> bool {
        let mut containers = Vec::new();
        for container in self.pod.all_containers() {
            let size = ResourceAllocation::of(&container.container);
            let latest = self.observed.latest_run(container.name());
            let Some(run) = latest.filter(|run| run.is_live() && run.tracked.size != size) else {
                continue;
            };
            if self.lifecycle.spec_change(&container, run).is_some() {
                // The container is being stopped. Until then the pod's cgroup can't shrink below
                // it.
                return true;
            }
            containers.push((run.id.clone(), size));
        }
        let pod = ResourceAllocation::of_pod(self.pod);
        let resizes_in_place = !containers.is_empty();
        let is_cgroup_outdated = self.inputs.state.cgroup_size != Some(pod);
        if resizes_in_place || is_cgroup_outdated {
            self.plan.actions.push(Action::Resize { pod, containers });
        }
        resizes_in_place || !is_cgroup_outdated
    }
}
