//! Pods that are extreme but valid, sent through decoding, the plan, the status and the runtime's
//! configuration. A debug build panics on any overflow.

use std::path::Path;

use fastrand::Rng;
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use plimsoll_model::{Resources, items};
use plimsoll_node_pod::{Paths, PodExt, downward};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    action::ActionFailure,
    adopt,
    api_status::{ApiStatus, container_statuses},
    execute::tracker::ActionTracker,
    model::Model,
    observed::{ContainerRunState, Exit},
    status::{StatusInputs, build_status},
};
use crate::spec::{self, dns, security, support};

const TIMES: [&str; 5] = [
    "0001-01-01T00:00:01Z",
    "1970-01-01T00:00:00Z",
    "1970-01-01T00:16:39Z",
    "9999-12-30T21:59:59Z",
    "9999-12-31T23:59:59Z",
];
const AMOUNTS: [&str; 7] = ["0", "1n", "1m", "1", "7Ei", "9223372036854775807", "1e30"];

fn pick<T: Copy>(rng: &mut Rng, among: &[T]) -> T {
    among[rng.usize(..among.len())]
}

fn text(rng: &mut Rng) -> String {
    let length = if rng.u8(..40) == 0 {
        250_000
    } else {
        pick(rng, &[0, 1, 63])
    };
    pick(rng, &["$(", "$(A)", "$", "é", "\"\n"]).repeat(length)
}

fn resources(rng: &mut Rng) -> Value {
    let mut list = || json!({"cpu": pick(rng, &AMOUNTS), "memory": pick(rng, &AMOUNTS)});
    json!({"requests": list(), "limits": list()})
}

fn container(rng: &mut Rng, name: String) -> Value {
    let hook = json!({"sleep": {"seconds": pick(rng, &[0, i64::MAX])}});
    let resize_policy = pick(rng, &["NotRequired", "RestartContainer"]);
    let probe_grace_period = pick(rng, &[1, i64::MAX]);
    json!({
        "name": name,
        "image": "app:1",
        "args": [text(rng)],
        "resources": resources(rng),
        "resizePolicy": [{"resourceName": "memory", "restartPolicy": resize_policy}],
        "lifecycle": rng.bool().then(|| json!({"postStart": hook, "preStop": hook})),
        "livenessProbe": {"exec": {}, "terminationGracePeriodSeconds": probe_grace_period},
        "ports": [{"containerPort": 65535, "hostPort": pick(rng, &[0, 65535])}],
    })
}

fn container_status(rng: &mut Rng, container: &Value) -> Value {
    let mut state = || match rng.u8(..3) {
        0 => json!({}),
        1 => json!({"running": {"startedAt": pick(rng, &TIMES)}}),
        _ => json!({"terminated": {
            "exitCode": pick(rng, &[0, i32::MIN, i32::MAX]),
            "startedAt": pick(rng, &TIMES),
            "finishedAt": pick(rng, &TIMES),
        }}),
    };
    json!({
        "name": container["name"],
        "state": state(),
        "lastState": state(),
        "restartCount": pick(rng, &[i32::MIN, 0, 1, i32::MAX]),
        "resources": resources(rng),
    })
}

/// A pod with a status, as the watch would decode it.
pub fn pod(rng: &mut Rng) -> Pod {
    let containers =
        Vec::from_iter((0..rng.u8(1..4)).map(|index| container(rng, format!("main-{index}"))));
    let mut inits =
        Vec::from_iter((0..rng.u8(..3)).map(|index| container(rng, format!("{index:i>63}"))));
    for init in &mut inits {
        init["restartPolicy"] = json!(rng.bool().then_some("Always"));
    }
    let count = if rng.u8(..50) == 0 { 20_000 } else { 2 };
    let many = |item: &dyn Fn(usize) -> Value| Vec::from_iter((0..count).map(item));
    let time = pick(rng, &TIMES);
    let condition = |index| {
        let kind = format!("g{index}");
        json!({"type": kind, "status": "False", "lastTransitionTime": time})
    };
    let init_statuses = Vec::from_iter(inits.iter().map(|init| container_status(rng, init)));
    let statuses = Vec::from_iter(containers.iter().map(|main| container_status(rng, main)));
    let pod = json!({
        "metadata": {
            "name": "n".repeat(pick(rng, &[1, 253])),
            "namespace": "s".repeat(pick(rng, &[1, 63])),
            "uid": format!("{:036x}", rng.u128(..)),
            "generation": i64::MAX,
            "creationTimestamp": pick(rng, &TIMES),
            "annotations": {"note": text(rng)},
        },
        "spec": {
            "initContainers": inits,
            "containers": containers,
            "restartPolicy": pick(rng, &["Always", "OnFailure", "Never"]),
            "priority": pick(rng, &[i32::MIN, 0, 2_000_000_000, i32::MAX]),
            "terminationGracePeriodSeconds": pick(rng, &[i64::MIN, 0, i64::MAX]),
            "overhead": rng.bool().then(|| resources(rng)["limits"].take()),
            "resources": rng.bool().then(|| resources(rng)),
            "readinessGates": many(&|index| json!({"conditionType": format!("g{index}")})),
            "dnsConfig": {"options": many(&|index| json!({"name": format!("o{index}")}))},
        },
        "status": {
            "startTime": pick(rng, &TIMES),
            "conditions": many(&condition),
            "initContainerStatuses": init_statuses,
            "containerStatuses": statuses,
        },
    });
    plimsoll_api::decode(pod.to_string().as_bytes()).unwrap()
}

fn status_of(
    model: &Model,
    reported: &PodStatus,
    waiting: &[(String, ActionFailure)],
) -> PodStatus {
    let api_status = ApiStatus {
        uid: model.state.pod().uid(),
        resource_version: "1".into(),
        status: reported.clone(),
    };
    build_status(&StatusInputs {
        state: &model.state,
        previous: reported,
        api_status: Some(&api_status),
        waiting,
        resize_error: None,
        addresses: Default::default(),
        runtime_name: "test",
        has_recursive_read_only: false,
        now: model.wall_time,
    })
}

/// A model in which an earlier agent has reported `status` for the pod.
fn adopted(mut model: Model, status: &PodStatus) -> Model {
    let state = &mut model.state;
    adopt::restore(&mut state.observed, &state.desired.pod, status);
    model
}

#[test]
fn extreme_pods_run_and_end_with_a_valid_status() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let mut pod = pod(&mut rng);
        let reported = pod.status.take().unwrap();
        let mut model = adopted(Model::of_pod(pod), &reported);
        for _ in 0..13 {
            model.step();
            model.wall_time += SignedDuration::from_secs(pick(&mut rng, &[-100, 0, 1000]));
            let mut runs = model.state.observed.runs.iter_mut();
            if let Some(run) = runs.find(|run| run.is_live() && rng.bool()) {
                run.state = ContainerRunState::Exited(Exit {
                    code: rng.i32(0..2),
                    at: Some(model.wall_time),
                    ..Exit::default()
                });
            }
        }
        let status = status_of(&model, &reported, &[]);
        let mut ran = container_statuses(&status).filter(|own| own.container_id.is_some());
        assert!(ran.all(|own| own.restart_count >= 0), "seed {seed}");
        assert!(
            items(&status.conditions)
                .iter()
                .all(|own| own.message.iter().all(|text| text.len() < 1 << 16))
        );

        model.delete();
        assert!(
            (0..20).any(|_| model.step().is_none()),
            "seed {seed}: the pod never ends"
        );
        assert!(!model.state.observed.has_live_runs(), "seed {seed}");
    }
}

#[test]
fn extreme_pods_give_a_configuration_within_the_limits() {
    let paths = Paths {
        root: "/root".into(),
        pod_logs: "/logs".into(),
    };
    let host = security::SecurityHost {
        seccomp_root: Path::new("/"),
        seccomp_default: false,
        also_masked: &[],
    };
    let node = dns::DnsHost {
        cluster_dns: &[],
        cluster_domain: "local",
        ips: &[],
        resolv_conf: None,
    };
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let pod = pod(&mut rng);
        for path in [
            paths.pod_log_dir(&pod),
            paths.log_link(&pod, &"c".repeat(63), &"1".repeat(64)),
        ] {
            assert!(path.file_name().unwrap().len() <= 255, "seed {seed}");
        }
        assert_ne!(
            paths.log_link(&pod, "c", "1"),
            paths.log_link(&pod, "c", "2"),
            "seed {seed}"
        );
        assert!(
            paths
                .pod_log_dir(&pod)
                .to_str()
                .unwrap()
                .ends_with(&format!("_{}", pod.uid()))
        );
        assert_eq!(
            dns::config(&pod, &node).0.options.len(),
            items(&pod.spec().readiness_gates).len()
        );
        assert_eq!(support::unsupported_fields(&pod), [""; 0]);
        let env = [(
            "A".into(),
            downward::metadata(&pod, "metadata.annotations").unwrap(),
        )]
        .into();
        for container in pod.all_containers() {
            security::for_container(&pod, &container.container, &Default::default(), None, &host)
                .unwrap();
            let words = spec::expand_all(items(&container.container.args), &env);
            assert!(
                words.unwrap_or_default().concat().len() <= 8 << 20,
                "seed {seed}"
            );
            let resource = pick(&mut rng, &["limits.cpu", "requests.memory"]);
            let wanted = serde_json::from_value(
                json!({"resource": resource, "divisor": pick(&mut rng, &AMOUNTS)}),
            );
            downward::resource(
                &pod,
                container.name(),
                &wanted.unwrap(),
                &Resources::default(),
            )
            .unwrap();
        }
    }
}

/// If any of this took quadratic time, it would take minutes.
#[test]
fn a_pod_with_twenty_thousand_containers_gets_its_plan_and_status() {
    let names = Vec::from_iter((0..20_000).map(|index| format!("c{index}")));
    let containers = Vec::from_iter(
        names
            .iter()
            .map(|name| json!({"name": name, "image": "app:1"})),
    );

    let running = Vec::from_iter(
        names
            .iter()
            .map(|name| json!({"name": name, "state": {"running": {}}})),
    );
    let reported = serde_json::from_value(json!({"containerStatuses": running})).unwrap();
    let mut model = adopted(Model::new(json!({"containers": containers})), &reported);
    // The first step starts the volumes' task, and the second makes the sandbox.
    model.step();
    assert_eq!(model.step().unwrap(), ["sandbox0"]);
    let begun = ActionTracker::default().begin(model.plan().actions, false, Instant::now());
    assert_eq!(begun.len(), 1);
    let waiting = Vec::from_iter(
        names
            .into_iter()
            .map(|name| (name, ActionFailure::new("ErrImagePull", ""))),
    );
    assert_eq!(
        items(&status_of(&model, &reported, &waiting).container_statuses).len(),
        20_000
    );
}
