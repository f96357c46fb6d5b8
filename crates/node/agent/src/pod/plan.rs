//! What to do next for a pod. It does no I/O and reads no clock, and it asks for an action for as
//! long as that is needed, whether or not it is under way.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use plimsoll_node_pod::{ContainerKind, PodContainer, PodExt, after, seconds};
use tokio::time::Instant;

use super::{
    lifecycle::{BackOff, Lifecycle},
    observed::{Instance, Observed, State, Unhealthy},
    probes::Kind,
};
use crate::spec::resources::ResourceAllocation;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// `size` is for the pod's cgroup.
    RunSandbox {
        attempt: u32,
        size: ResourceAllocation,
    },
    StopSandbox {
        id: String,
    },
    RemoveSandbox {
        id: String,
    },
    /// `created` is a container that only needs starting.
    Start {
        name: String,
        image: String,
        attempt: u32,
        crashes: u32,
        created: Option<String>,
    },
    PostStart {
        name: String,
        id: String,
    },
    PreStop {
        name: String,
        id: String,
        by: Instant,
    },
    Stop {
        name: String,
        id: String,
        by: Instant,
    },
    Remove {
        name: String,
        id: String,
    },
    /// Gives the pod's cgroup and these running containers, by ID, their sizes.
    Resize {
        pod: ResourceAllocation,
        containers: Vec<(String, ResourceAllocation)>,
    },
    /// Frees the volumes and the cgroup of a pod that has ended.
    Release,
    /// Removes the last of its files.
    Purge,
}

pub struct Inputs<'a> {
    pub pod: &'a Pod,
    pub observed: &'a Observed,
    /// Whether the pod is admitted and supported, and its volumes are there.
    pub may_start: bool,
    /// The same for the sandbox, which needs the network, and no tokens.
    pub may_run_sandbox: bool,
    /// Set once the pod is to end: when its containers are killed.
    pub end_by: Option<Instant>,
    pub released: bool,
    pub removed: bool,
    /// The size that the pod's cgroup was last given.
    pub cgroup: Option<ResourceAllocation>,
    /// The containers whose start keeps failing, which then holds up no others.
    pub failing: &'a HashSet<&'a str>,
    pub back_off_cap: Duration,
    pub now: Instant,
    pub wall: Timestamp,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    /// The containers, by ID, whose stop begins now, each with the reason in words.
    pub stopping: Vec<(String, String)>,
    /// By container.
    pub back_offs: Vec<(String, BackOff)>,
    /// When the sandbox may be replaced, if not yet.
    pub sandbox_due: Option<Timestamp>,
}

pub fn plan(inputs: &Inputs) -> Plan {
    let life = Lifecycle {
        pod: inputs.pod,
        observed: inputs.observed,
    };
    let mut planner = Planner {
        inputs,
        life,
        members: inputs.pod.containers_by_name(),
        plan: Plan::default(),
    };
    match (inputs.end_by, inputs.observed.sandbox()) {
        (Some(_), _) => planner.end(),
        (None, Some(sandbox)) => planner.run(&sandbox.id),
        (None, None) => planner.replace_sandbox(),
    }
    planner.tidy();
    planner.plan
}

struct Planner<'a> {
    inputs: &'a Inputs<'a>,
    life: Lifecycle<'a>,
    members: BTreeMap<&'a str, PodContainer<'a>>,
    plan: Plan,
}

impl Planner<'_> {
    fn end(&mut self) {
        let observed = self.inputs.observed;
        if !self.stop_everything() {
            return;
        }
        if !self.inputs.released {
            self.plan.actions.push(Action::Release);
        } else if self.inputs.removed
            && observed.sandboxes.is_empty()
            && observed.instances.iter().all(|run| run.gone)
        {
            self.plan.actions.push(Action::Purge);
        }
    }

    fn replace_sandbox(&mut self) {
        // As under kubelet, what still runs is left alone until a new sandbox can be made.
        let is_stopping = |run: &Instance| run.is_live() && run.notes.stopping_since.is_some();
        let may_stop =
            self.inputs.may_run_sandbox || self.inputs.observed.instances.iter().any(is_stopping);
        if !may_stop || !self.stop_everything() || !self.inputs.may_run_sandbox {
            return;
        }
        self.plan.sandbox_due = self.life.sandbox_back_off(self.inputs.wall);
        if self.plan.sandbox_due.is_none() {
            let attempt = self
                .inputs
                .observed
                .sandboxes
                .first()
                .map_or(0, |last| last.attempt.saturating_add(1));
            self.plan.actions.push(Action::RunSandbox {
                attempt,
                size: ResourceAllocation::of_pod(self.inputs.pod),
            });
        }
    }

    /// Stops the containers, sidecars last and in reverse, and then the sandboxes. True once all
    /// that is done.
    fn stop_everything(&mut self) -> bool {
        let Inputs { pod, observed, .. } = self.inputs;
        let sidecars = pod
            .container_names()
            .zip(pod.all_containers())
            .filter(|(_, member)| member.kind == ContainerKind::Sidecar);
        let places: BTreeMap<_, _> = sidecars
            .enumerate()
            .map(|(place, (name, _))| (name, place))
            .collect();
        let turn = |run: &Instance| places.get(&*run.name).copied().unwrap_or(usize::MAX);
        let live = || observed.instances.iter().filter(|run| run.is_live());
        let first = live().map(turn).max();
        for run in live() {
            self.stop(run, None, Some(turn(run)) == first);
        }
        if first.is_some() {
            return false;
        }
        let mut unstopped = observed
            .sandboxes
            .iter()
            .filter(|sandbox| !sandbox.stopped)
            .peekable();
        let done = unstopped.peek().is_none();
        self.plan
            .actions
            .extend(unstopped.map(|sandbox| Action::StopSandbox {
                id: sandbox.id.clone(),
            }));
        done
    }

    /// Runs the preStop hook, and once it is this container's `turn` signals it.
    fn stop(&mut self, run: &Instance, why: Option<String>, turn: bool) {
        let container = self
            .members
            .get(&*run.name)
            .map(|member| &*member.container);
        let probe = match run.notes.unhealthy {
            Some(Unhealthy::Probe(kind)) => container.and_then(|container| kind.of(container)),
            _ => None,
        };
        let grace = probe
            .and_then(|probe| probe.termination_grace_period_seconds)
            .map_or(self.inputs.pod.grace_period(), seconds);
        let own = after(run.notes.stopping_since.unwrap_or(self.inputs.now), grace);
        let by = self
            .inputs
            .end_by
            .map_or(own, |end| if probe.is_some() { end.min(own) } else { end });
        if run.notes.stopping_since.is_none() {
            let why = why.unwrap_or_else(|| format!("Stopping container {}", run.name));
            self.plan.stopping.push((run.id.clone(), why));
        }
        let hook = container.and_then(|container| container.lifecycle.as_ref()?.pre_stop.as_ref());
        let (name, id) = (run.name.clone(), run.id.clone());
        if hook.is_some() && run.state == State::Running && !run.notes.pre_stop_done {
            self.plan.actions.push(Action::PreStop { name, id, by });
        } else if turn || self.inputs.now >= by {
            self.plan.actions.push(Action::Stop { name, id, by });
        }
    }

    fn run(&mut self, sandbox: &str) {
        let Inputs { pod, observed, .. } = self.inputs;
        let is_current = |run: &Instance| {
            run.sandbox == sandbox
                && observed
                    .latest(&run.name)
                    .is_some_and(|latest| latest.id == run.id)
        };
        // As under kubelet, a container that the spec doesn't name runs on until the pod ends.
        for stray in observed
            .instances
            .iter()
            .filter(|run| run.is_live() && !is_current(run))
        {
            self.stop(stray, None, true);
        }
        for old in observed.sandboxes.iter().skip(1).filter(|old| !old.stopped) {
            if observed
                .instances
                .iter()
                .all(|run| run.sandbox != old.id || !run.is_live())
            {
                self.plan
                    .actions
                    .push(Action::StopSandbox { id: old.id.clone() });
            }
        }
        let sized = self.resize();

        let initialising = self.life.initialising();
        // Containers start in order, each after the postStart hook of the one before.
        let mut held_up = false;
        for (place, member) in pod.all_containers().enumerate() {
            let due = match (member.kind, initialising) {
                (ContainerKind::Init, _) => Some(place) == initialising,
                (ContainerKind::Ephemeral, _) | (_, None) => true,
                (_, Some(furthest)) => place <= furthest,
            };
            let run = observed.latest(member.name());
            if let Some(run) = run.filter(|run| run.is_live()) {
                if is_current(run) {
                    held_up |= self.tend(&member, run);
                }
                continue;
            }
            let first =
                self.life.here(&member).is_none() && member.kind != ContainerKind::Ephemeral;
            // A new sandbox runs its init containers anew.
            let wanted = run.is_none_or(|run| {
                self.life.restarts(&member, run) || (first && member.kind == ContainerKind::Init)
            });
            if due && wanted && sized && self.inputs.may_start && !(first && held_up) {
                held_up |= self.start(&member, run, sandbox)
                    && first
                    && !self.inputs.failing.contains(&member.name());
            }
        }
    }

    /// Looks after a live container. True while its postStart hook is to run.
    fn tend(&mut self, member: &PodContainer, run: &Instance) -> bool {
        let name = member.name();
        let cause = match run.notes.unhealthy {
            Some(Unhealthy::Probe(Kind::Startup)) => Some("failed startup probe"),
            Some(Unhealthy::Probe(_)) => Some("failed liveness probe"),
            Some(Unhealthy::PostStart) => Some("failed its postStart hook"),
            None if run.state == State::Unknown => Some("is in an unknown state"),
            None => self.life.outdated(member, run),
        };
        // While the node's network or the pod's volumes aren't ready, kubelet restarts nothing. A
        // probe may be failing for that very reason, and the container might not start again.
        let may_restart = self.inputs.may_start && self.inputs.may_run_sandbox;
        let must_stop =
            run.notes.stopping_since.is_some() || run.notes.unhealthy == Some(Unhealthy::PostStart);
        if cause.is_some() && !may_restart && !must_stop {
            return false;
        }
        if cause.is_some() || must_stop {
            let never = self.inputs.pod.spec().restart_policy.as_deref() == Some("Never");
            let again = !never
                || member.kind == ContainerKind::Sidecar
                || self.life.outdated(member, run).is_some();
            let again = if again { ", will be restarted" } else { "" };
            self.stop(
                run,
                cause.map(|cause| format!("Container {name} {cause}{again}")),
                true,
            );
            return false;
        }
        let hook = !self.life.is_up(member, run);
        self.plan.actions.extend(hook.then(|| Action::PostStart {
            name: name.into(),
            id: run.id.clone(),
        }));
        hook
    }

    /// False if the container is backing off.
    fn start(&mut self, member: &PodContainer, last: Option<&Instance>, sandbox: &str) -> bool {
        let (name, image) = (member.name().to_owned(), member.image().to_owned());
        let crashed = last
            .filter(|last| member.kind != ContainerKind::Init || !self.life.is_ready(member, last));
        if let Some(back_off) = crashed.and_then(|run| {
            self.life
                .back_off(member, run, self.inputs.back_off_cap, self.inputs.wall)
        }) {
            self.plan.back_offs.push((name, back_off));
            return false;
        }
        let attempt = last.map_or(0, |last| last.attempt.saturating_add(1));
        let crashes = crashed.map_or(0, |run| self.life.crashes(member, run));
        let abortive = self
            .inputs
            .observed
            .named(member.name())
            .find(|run| run.is_abortive());
        self.plan.actions.push(match abortive {
            Some(run)
                if run.state != State::Created
                    || (&*run.sandbox, &run.image, run.attempt) != (sandbox, &image, attempt) =>
            {
                Action::Remove {
                    name,
                    id: run.id.clone(),
                }
            }
            _ => Action::Start {
                name,
                image,
                attempt,
                crashes,
                created: abortive.map(|run| run.id.clone()),
            },
        });
        true
    }

    /// False while containers must wait for the pod's cgroup to get its new size.
    fn resize(&mut self) -> bool {
        let Inputs {
            pod,
            observed,
            cgroup,
            ..
        } = self.inputs;
        let mut containers = Vec::new();
        for member in pod.all_containers() {
            let (run, size) = (
                observed.latest(member.name()),
                ResourceAllocation::of(&member.container),
            );
            let Some(run) = run.filter(|run| run.is_live() && run.notes.size != size) else {
                continue;
            };
            if self.life.outdated(&member, run).is_some() {
                // It is being stopped. The pod's cgroup can't shrink below it until then.
                return true;
            }
            containers.push((run.id.clone(), size));
        }
        let whole = ResourceAllocation::of_pod(pod);
        let (in_place, due) = (!containers.is_empty(), *cgroup != Some(whole));
        if in_place || due {
            self.plan.actions.push(Action::Resize {
                pod: whole,
                containers,
            });
        }
        in_place || !due
    }

    /// Removes all but the two latest runs of each container, which `kubectl logs` may ask for, and
    /// empty sandboxes.
    fn tidy(&mut self) {
        let observed = self.inputs.observed;
        let everything = self.inputs.removed && self.inputs.released;
        let present = || observed.instances.iter().filter(|run| !run.gone);
        for run in present().filter(|run| !run.is_live()) {
            if everything || observed.runs(&run.name).skip(2).any(|old| old.id == run.id) {
                self.plan.actions.push(Action::Remove {
                    name: run.name.clone(),
                    id: run.id.clone(),
                });
            }
        }
        for sandbox in observed
            .sandboxes
            .iter()
            .skip(if everything { 0 } else { 1 })
        {
            if sandbox.stopped && present().all(|run| run.sandbox != sandbox.id) {
                self.plan.actions.push(Action::RemoveSandbox {
                    id: sandbox.id.clone(),
                });
            }
        }
    }
}
