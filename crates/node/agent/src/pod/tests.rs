//! The plan against a model of the runtime, in which every action takes effect at once.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use plimsoll_node_pod::PodExt;
use serde_json::{Value, from_value, json};
use tokio::time::Instant;

use super::{
    adopt,
    lifecycle::{Lifecycle, Outcome},
    observed::{Exit, Instance, Notes, Observed, Sandbox, State, Unhealthy},
    plan::{Action, Inputs, Plan, plan},
    probes::Kind,
};
use crate::spec::resources::ResourceAllocation;

pub struct Model {
    pub pod: Pod,
    pub observed: Observed,
    cgroup: Option<ResourceAllocation>,
    pub end_by: Option<Instant>,
    released: bool,
    has_volumes: bool,
    has_network: bool,
    pub wall: Timestamp,
}

fn container(name: &str) -> Value {
    json!({"name": name, "image": "app:1"})
}

fn with(mut container: Value, field: &str, value: Value) -> Value {
    container[field] = value;
    container
}

fn sidecar(name: &str) -> Value {
    with(container(name), "restartPolicy", json!("Always"))
}

impl Model {
    pub fn new(spec: Value) -> Self {
        let (pod, wall) = (
            from_value(json!({"spec": spec})).unwrap(),
            Timestamp::from_second(1000).unwrap(),
        );
        let observed = Observed::default();
        Self {
            pod,
            observed,
            cgroup: None,
            end_by: None,
            released: false,
            has_volumes: true,
            has_network: true,
            wall,
        }
    }

    pub fn outcome(&self) -> Option<Outcome> {
        Lifecycle {
            pod: &self.pod,
            observed: &self.observed,
        }
        .outcome()
    }

    pub fn plan(&self) -> Plan {
        let now = Instant::now();
        plan(&Inputs {
            pod: &self.pod,
            observed: &self.observed,
            may_start: self.has_volumes,
            may_run_sandbox: self.has_volumes && self.has_network,
            end_by: self
                .end_by
                .or(self.outcome().map(|_| now + self.pod.grace_period())),
            released: self.released,
            removed: false,
            cgroup: self.cgroup,
            failing: &Default::default(),
            back_off_cap: Duration::from_secs(30),
            now,
            wall: self.wall,
        })
    }

    /// Acts until the plan is empty, and returns what was done: steps apart by commas, and actions
    /// of one step by `+`.
    fn settle(&mut self) -> String {
        let mut steps = Vec::new();
        for _ in 0..50 {
            let plan = self.plan();
            for (id, _) in plan.stopping {
                self.observed.notes(&id).unwrap().stopping_since = Some(Instant::now());
            }
            if plan.actions.is_empty() {
                return steps.join(", ");
            }
            let mut step =
                Vec::from_iter(plan.actions.into_iter().map(|action| self.apply(action)));
            step.sort();
            steps.push(step.join(" + "));
            self.observed.sort();
        }
        panic!("the plan never settles: {steps:?}");
    }

    pub fn apply(&mut self, action: Action) -> String {
        let observed = &mut self.observed;
        match action {
            Action::RunSandbox { attempt, size } => {
                let id = format!("sandbox{attempt}");
                let new = Sandbox {
                    id: id.clone(),
                    attempt,
                    ready: true,
                    created_at: self.wall,
                    ..Sandbox::default()
                };
                observed.sandboxes.push(new);
                self.cgroup = Some(size);
                id
            }
            Action::StopSandbox { id } => {
                let sandbox = observed
                    .sandboxes
                    .iter_mut()
                    .find(|sandbox| sandbox.id == id)
                    .unwrap();
                (sandbox.ready, sandbox.stopped) = (false, true);
                format!("stop {id}")
            }
            Action::RemoveSandbox { id } | Action::Remove { id, .. } => {
                observed.sandboxes.retain(|sandbox| sandbox.id != id);
                observed.instances.retain(|run| run.id != id);
                format!("remove {id}")
            }
            Action::Start {
                name,
                image,
                attempt,
                crashes,
                created,
            } => {
                observed
                    .instances
                    .retain(|run| Some(&run.id) != created.as_ref());
                let (id, size) = (
                    format!("{name}{attempt}"),
                    ResourceAllocation::of(&self.pod.container(&name).unwrap().container),
                );
                observed.instances.push(Instance {
                    id: id.clone(),
                    name,
                    sandbox: observed.sandboxes[0].id.clone(),
                    attempt,
                    crashes,
                    state: State::Running,
                    started_at: Some(self.wall),
                    image,
                    notes: Notes {
                        size,
                        ..Notes::default()
                    },
                    ..Instance::default()
                });
                if created.is_some() {
                    format!("resume {id}")
                } else {
                    id
                }
            }
            Action::PostStart { id, .. } => {
                observed.notes(&id).unwrap().post_start_done = true;
                format!("postStart {id}")
            }
            Action::PreStop { id, .. } => {
                observed.notes(&id).unwrap().pre_stop_done = true;
                format!("preStop {id}")
            }
            Action::Stop { id, .. } => {
                self.exit(&id, 0);
                format!("stop {id}")
            }
            Action::Resize { pod, containers } => {
                containers
                    .iter()
                    .for_each(|(id, size)| observed.notes(id).unwrap().size = *size);
                self.cgroup = Some(pod);
                format!("resize {}", containers.len())
            }
            Action::Release | Action::Purge => {
                self.released = true;
                "release".into()
            }
        }
    }

    fn run(&mut self, id: &str) -> &mut Instance {
        self.observed
            .instances
            .iter_mut()
            .find(|run| run.id == id)
            .unwrap()
    }

    fn exit(&mut self, id: &str, code: i32) -> &mut Self {
        self.run(id).state = State::Exited(Exit {
            code,
            at: Some(self.wall),
            ..Exit::default()
        });
        self
    }

    fn pass(&mut self, seconds: i64) -> &mut Self {
        self.wall += SignedDuration::from_secs(seconds);
        self
    }

    fn edit(&mut self, index: usize, container: Value) -> &mut Self {
        self.pod.spec.as_mut().unwrap().containers[index] = from_value(container).unwrap();
        self
    }
}

#[test]
fn containers_start_in_order_and_sidecars_stop_last_in_reverse() {
    let hooks =
        json!({"postStart": {"sleep": {"seconds": 1}}, "preStop": {"sleep": {"seconds": 1}}});
    let mut model = Model::new(json!({
        "initContainers": [with(sidecar("s"), "lifecycle", hooks.clone()), container("i"), sidecar("t")],
        "containers": [with(container("a"), "lifecycle", hooks), container("b")],
    }));
    assert_eq!(model.settle(), "sandbox0, s0, postStart s0, i0");
    assert_eq!(model.exit("i0", 0).settle(), "t0, a0, postStart a0, b0");
    model.end_by = Some(Instant::now() + Duration::from_secs(30));
    assert_eq!(
        model.settle(),
        "preStop a0 + preStop s0 + stop b0, stop a0, stop t0, stop s0, stop sandbox0, release"
    );
}

#[test]
fn a_sidecar_that_crashes_later_holds_up_nothing() {
    let probed = with(sidecar("s"), "startupProbe", json!({"exec": {}}));
    let mut model = Model::new(
        json!({"initContainers": [probed, container("i")], "containers": [container("a")]}),
    );
    assert_eq!(model.settle(), "sandbox0, s0");
    model.run("s0").notes.started = Some(true);
    assert_eq!(model.settle(), "i0");
    assert_eq!(model.exit("s0", 1).exit("i0", 0).settle(), "a0 + s1");
}

#[test]
fn each_restart_policy() {
    for (policy, code, then, outcome) in [
        ("Always", 0, "a1", None),
        ("OnFailure", 1, "a1", None),
        (
            "OnFailure",
            0,
            "stop s0, stop sandbox0, release",
            Some(Outcome::Succeeded),
        ),
        (
            "Never",
            1,
            "stop s0, stop sandbox0, release",
            Some(Outcome::Failed),
        ),
    ] {
        let spec = json!({"restartPolicy": policy, "initContainers": [sidecar("s")], "containers": [container("a")]});
        let mut model = Model::new(spec);
        model.settle();
        assert_eq!(
            (model.exit("a0", code).settle().as_str(), model.outcome()),
            (then, outcome),
            "{policy} {code}"
        );
    }
}

#[test]
fn the_back_off_doubles_to_its_cap_and_starts_over_after_a_good_run_or_a_new_image() {
    let mut model = Model::new(json!({"containers": [container("a")]}));
    model.settle();
    assert_eq!(model.exit("a0", 1).settle(), "a1");
    for (attempt, pause) in [(1, 10), (2, 20), (3, 30), (4, 30)] {
        assert_eq!(
            model
                .exit(&format!("a{attempt}"), 1)
                .pass(pause - 1)
                .settle(),
            ""
        );
        assert_eq!(
            model.pass(1).settle(),
            format!("a{}, remove a{}", attempt + 1, attempt - 1)
        );
    }
    assert_eq!(model.pass(600).exit("a5", 1).settle(), "a6, remove a4");
    assert_eq!(model.exit("a6", 1).settle(), "");
    assert_eq!(
        model
            .edit(0, with(container("a"), "image", json!("app:2")))
            .settle(),
        "a7, remove a5"
    );
}

#[test]
fn a_lost_sandbox_is_replaced_unless_nothing_may_run_twice() {
    for (policy, then) in [("Always", "sandbox1, i1"), ("Never", "release")] {
        let spec = json!({"restartPolicy": policy, "initContainers": [container("i")], "containers": [container("a")]});
        let mut model = Model::new(spec);
        model.settle();
        model.exit("i0", 0).settle();
        model.observed.sandboxes[0].ready = false;
        assert_eq!(model.settle(), format!("stop a0, stop sandbox0, {then}"));
    }
}

#[test]
fn a_start_that_was_cut_short_is_no_restart() {
    for (state, answered, then) in [
        (State::Created, false, "resume a0"),
        (
            State::Exited(Exit {
                code: 128,
                ..Exit::default()
            }),
            false,
            "remove a0, a0",
        ),
        (
            State::Exited(Exit {
                code: 128,
                ..Exit::default()
            }),
            true,
            "stop sandbox0, release",
        ),
    ] {
        let mut model =
            Model::new(json!({"restartPolicy": "Never", "containers": [container("a")]}));
        model.settle();
        let run = model.run("a0");
        (run.state, run.started_at, run.notes.start_answered) = (state, None, answered);
        assert_eq!(model.settle(), then);
    }
}

#[test]
fn a_finished_container_that_the_runtime_forgot_does_not_run_again() {
    let mut model = Model::new(
        json!({"restartPolicy": "OnFailure", "containers": [container("a"), container("b")]}),
    );
    let status = json!({"containerStatuses": [
        {"name": "a", "state": {"terminated": {"exitCode": 0}}},
        {"name": "b", "restartCount": 4, "containerID": "containerd://b4", "state": {"running": {}}},
    ]});
    adopt::recall(
        &mut model.observed,
        &model.pod,
        &from_value(status).unwrap(),
        true,
    );
    assert_eq!(model.settle(), "sandbox0, b5");
}

#[test]
fn a_resize_restarts_only_where_the_policy_says_so() {
    let sized = |cpu, memory| {
        let policy = json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]);
        with(
            with(container("a"), "resizePolicy", policy),
            "resources",
            json!({"limits": {"cpu": cpu, "memory": memory}}),
        )
    };
    let mut model = Model::new(json!({"containers": [sized("1", "1Gi")]}));
    model.settle();
    assert_eq!(model.edit(0, sized("2", "1Gi")).settle(), "resize 1");
    assert_eq!(
        model.edit(0, sized("2", "2Gi")).settle(),
        "stop a0, resize 0, a1"
    );
}

#[test]
fn sandboxes_that_never_work_are_replaced_ever_more_slowly() {
    let mut model = Model::new(json!({"containers": [container("a")]}));
    model.settle();
    for (attempt, pause) in [0, 1, 2, 4, 8, 10, 10].into_iter().enumerate() {
        model.observed.sandboxes[0].ready = false;
        if pause > 0 {
            model.pass(pause - 1).settle();
            assert_eq!(
                model.observed.sandboxes[0].attempt as usize, attempt,
                "too soon"
            );
            model.pass(1);
        }
        model.settle();
        assert_eq!(model.observed.sandboxes[0].attempt as usize, attempt + 1);
    }
}

#[test]
fn a_container_that_the_spec_does_not_name_runs_until_the_pod_ends() {
    let mut model = Model::new(json!({"containers": [container("a")]}));
    model.settle();
    assert_eq!(model.edit(0, container("b")).settle(), "b0");
    model.end_by = Some(Instant::now());
    assert_eq!(model.settle(), "stop a0 + stop b0, stop sandbox0, release");
}

#[test]
fn a_post_start_hook_that_fails_only_stops_a_container_that_this_agent_started() {
    for (adopted, then) in [(true, ""), (false, "stop a0, a1, postStart a1")] {
        let hooked = with(
            container("a"),
            "lifecycle",
            json!({"postStart": {"exec": {}}}),
        );
        let mut model = Model::new(json!({"containers": [hooked]}));
        model.settle();
        let notes = &mut model.run("a0").notes;
        (notes.adopted, notes.post_start_done) = (adopted, false);
        notes.post_start_failed();
        assert_eq!(model.settle(), then);
    }
}

#[test]
fn nothing_is_restarted_while_the_network_or_the_volumes_are_not_ready() {
    type Cause = fn(&mut Model);
    let causes: [(Cause, &str); 4] = [
        (
            |model| model.run("a0").notes.unhealthy = Some(Unhealthy::Probe(Kind::Liveness)),
            "stop a0, a1",
        ),
        (
            |model| model.run("a0").state = State::Unknown,
            "stop a0, a1",
        ),
        (
            |model| model.run("a0").image = "app:0".into(),
            "stop a0, a1",
        ),
        (
            |model| model.observed.sandboxes[0].ready = false,
            "stop a0, stop sandbox0, sandbox1, a1",
        ),
    ];
    for (cause, then) in causes {
        for lacks_network in [true, false] {
            let mut model = Model::new(json!({"containers": [container("a")]}));
            model.settle();
            (model.has_network, model.has_volumes) = (!lacks_network, lacks_network);
            cause(&mut model);
            assert_eq!(model.settle(), "");
            (model.has_network, model.has_volumes) = (true, true);
            assert_eq!(model.settle(), then);
        }
    }
}
