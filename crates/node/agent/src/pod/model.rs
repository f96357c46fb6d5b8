//! A model of the runtime and of a pod's worker, in which every action takes effect at once. The
//! tests of the plan and of extreme pods run on it.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use plimsoll_node_pod::PodExt;
use plimsoll_node_volumes::PodVolumeStatus;
use serde_json::{Value, from_value, json};
use tokio::time::Instant;

use super::{
    action::{Action, ActionOutcome, ContainerStart},
    api_status::ApiStatus,
    desired::DesiredPod,
    observed::{ContainerRun, ContainerRunState, Exit, ObservedSandbox, TrackedState},
    plan::{PlanInputs, PodPlan, plan},
    state::{PodState, VolumeState, VolumeTaskState},
};
use crate::spec::resources::ResourceAllocation;

pub struct Model {
    pub state: PodState,
    pub api_status: Option<ApiStatus>,
    /// Whether the volumes' task, while it runs, has the volumes ready.
    pub volumes_work: bool,
    pub is_network_ready: bool,
    pub start_time: Timestamp,
    pub now: Instant,
    pub wall_time: Timestamp,
}

impl Model {
    /// An admitted pod with this spec, of which the runtime has nothing yet.
    pub fn new(spec: Value) -> Self {
        Self::of_pod(from_value(json!({"spec": spec})).unwrap())
    }

    pub fn of_pod(pod: Pod) -> Self {
        let mut state = PodState::new(DesiredPod {
            pod: Arc::new(pod),
            admitted: true,
            ..DesiredPod::default()
        });
        state.has_observed = true;
        let start_time = Timestamp::from_second(1000).unwrap();
        Self {
            state,
            api_status: None,
            volumes_work: true,
            is_network_ready: true,
            start_time,
            now: Instant::now(),
            wall_time: start_time,
        }
    }

    pub fn plan(&self) -> PodPlan {
        plan(&PlanInputs {
            state: &self.state,
            api_status: self.api_status.as_ref(),
            start_time: Some(self.start_time),
            is_network_ready: self.is_network_ready,
            failing_starts: &HashSet::new(),
            max_back_off: Duration::from_secs(30),
            now: self.now,
            wall_time: self.wall_time,
        })
    }

    /// Carries out one plan, and returns what it did to the runtime. Returns `None` if the plan
    /// changed nothing at all.
    pub fn step(&mut self) -> Option<Vec<String>> {
        self.run_volume_task();
        let task_before = self.state.volumes.task;
        let plan = self.plan();
        plan.record_in(&mut self.state, self.now);
        let done = Vec::from_iter(plan.actions.iter().map(|action| self.apply(action)));
        self.state.observed.sort();
        (!done.is_empty() || self.state.volumes.task != task_before).then_some(done)
    }

    /// Acts until there is nothing to do, and returns what was done. Commas separate the steps, and
    /// `+` the actions of one step.
    pub fn settle(&mut self) -> String {
        let mut steps = Vec::new();
        for _ in 0..50 {
            let Some(mut done) = self.step() else {
                return steps.join(", ");
            };
            done.sort();
            if !done.is_empty() {
                steps.push(done.join(" + "));
            }
        }
        panic!("the plan never settles: {steps:?}");
    }

    fn run_volume_task(&mut self) {
        match self.state.volumes.task {
            VolumeTaskState::Running => {
                let ready = PodVolumeStatus::Ready(self.state.pod().clone());
                self.state.volumes.status = self.volumes_work.then_some(ready);
            }
            _ => self.state.volumes = VolumeState::default(),
        }
    }

    fn apply(&mut self, action: &Action) -> String {
        let success = ActionOutcome {
            result: Ok(()),
            answered_start: None,
        };
        self.state.record_action(action, &success);
        let observed = &mut self.state.observed;
        match action {
            Action::RunSandbox { attempt, .. } => {
                let id = format!("sandbox{attempt}");
                observed.sandboxes.push(ObservedSandbox {
                    id: id.clone(),
                    attempt: *attempt,
                    ready: true,
                    created_at: self.wall_time,
                    ..ObservedSandbox::default()
                });
                id
            }
            Action::StopSandbox { id } => {
                let mut sandboxes = observed.sandboxes.iter_mut();
                sandboxes.find(|sandbox| sandbox.id == *id).unwrap().ready = false;
                format!("stop {id}")
            }
            Action::RemoveSandbox { id } | Action::RemoveContainer { id, .. } => {
                observed.sandboxes.retain(|sandbox| sandbox.id != *id);
                observed.runs.retain(|run| run.id != *id);
                format!("remove {id}")
            }
            Action::StartContainer(start) => self.start(start),
            Action::RunPostStartHook { id, .. } => format!("postStart {id}"),
            Action::RunPreStopHook { id, .. } => format!("preStop {id}"),
            Action::StopContainer { id, .. } => {
                self.exit(id, 0);
                format!("stop {id}")
            }
            Action::Resize { containers, .. } => format!("resize {}", containers.len()),
            Action::ReleaseResources => "release".into(),
            Action::RemoveFiles => "remove files".into(),
        }
    }

    /// A run's ID is its container's name followed by its restart count.
    fn start(&mut self, start: &ContainerStart) -> String {
        let id = format!("{}{}", start.name, start.attempt);
        let size =
            ResourceAllocation::of(&self.state.pod().container(&start.name).unwrap().container);
        let observed = &mut self.state.observed;
        observed
            .runs
            .retain(|run| Some(&run.id) != start.created.as_ref());
        observed.runs.push(ContainerRun {
            id: id.clone(),
            name: start.name.clone(),
            sandbox_id: observed.sandboxes[0].id.clone(),
            attempt: start.attempt,
            crashes: start.crashes,
            state: ContainerRunState::Running,
            started_at: Some(self.wall_time),
            image: start.image.clone(),
            tracked: TrackedState {
                size,
                ..TrackedState::default()
            },
            ..ContainerRun::default()
        });
        match start.created {
            Some(_) => format!("resume {id}"),
            None => id,
        }
    }

    pub fn run(&mut self, id: &str) -> &mut ContainerRun {
        let mut runs = self.state.observed.runs.iter_mut();
        runs.find(|run| run.id == id).unwrap()
    }

    pub fn newest_sandbox(&mut self) -> &mut ObservedSandbox {
        &mut self.state.observed.sandboxes[0]
    }

    pub fn exit(&mut self, id: &str, code: i32) -> &mut Self {
        self.run(id).state = ContainerRunState::Exited(Exit {
            code,
            at: Some(self.wall_time),
            ..Exit::default()
        });
        self
    }

    /// Lets time pass on both clocks.
    pub fn wait(&mut self, seconds: u32) -> &mut Self {
        self.wall_time += SignedDuration::from_secs(seconds.into());
        self.now += Duration::from_secs(seconds.into());
        self
    }

    pub fn pod_mut(&mut self) -> &mut Pod {
        Arc::make_mut(&mut self.state.desired.pod)
    }

    /// Replaces the first regular container in the spec.
    pub fn edit(&mut self, container: Value) -> &mut Self {
        self.pod_mut().spec.as_mut().unwrap().containers[0] = from_value(container).unwrap();
        self
    }

    /// Deletes the pod gracefully.
    pub fn delete(&mut self) -> &mut Self {
        self.pod_mut().metadata.deletion_timestamp = from_value(json!(self.wall_time)).unwrap();
        self
    }
}
