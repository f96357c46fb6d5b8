//! Objects at the limits of what the API server accepts must not upset the placing of ordinary
//! pods.

use plimsoll_placement::objects::{Lister, Namespace};
use plimsoll_placement::preempt;
use plimsoll_random_objects::Random;
use serde_json::{Value, json};

use crate::fixtures::{TestCluster, node, pod, set};

const AMOUNTS: [&str; 7] = [
    "0",
    "1n",
    "1",
    "9223372036854775807",
    "9223372036854775807m",
    "8Ei",
    "1e2000",
];
const PRIORITIES: [i32; 4] = [i32::MIN, -1, 0, 1_000_000_000];
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

fn amounts(random: &mut Random) -> Value {
    let mut amount = || AMOUNTS[random.below(AMOUNTS.len())];
    json!({
        "cpu": amount(),
        "memory": amount(),
        "ephemeral-storage": amount(),
        "example.com/thing": amount(),
    })
}

fn extreme_pod(random: &mut Random, name: &str) -> Value {
    let container = |random: &mut Random, name: &str| {
        let amounts = amounts(random);
        json!({"name": name, "image": "web", "resources": {"requests": amounts, "limits": amounts}})
    };
    let mut pod = random.pod(name);
    pod["spec"]["containers"] = json!([container(random, "a"), container(random, "b")]);
    pod["spec"]["initContainers"] = json!([set(
        container(random, "c"),
        "restartPolicy",
        json!("Always")
    )]);
    pod["spec"]["overhead"] = amounts(random);
    pod["spec"]["priority"] = json!(PRIORITIES[random.below(PRIORITIES.len())]);
    pod["spec"]["topologySpreadConstraints"] = json!([{
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {},
        "maxSkew": i32::MAX,
        "minDomains": i32::MAX,
        "whenUnsatisfiable": "DoNotSchedule",
    }]);
    if random.below(3) == 0 {
        pod["metadata"]["deletionTimestamp"] = json!("9999-12-31T23:59:59Z");
        pod["metadata"]["deletionGracePeriodSeconds"] = json!(i64::MAX);
    }
    pod
}

#[test]
fn extreme_numbers_leave_an_empty_node_to_an_ordinary_pod() {
    for seed in 0..200 {
        println!("seed {seed}");
        let mut random = Random::new(seed, ["b", "c"]);
        let extreme_node = |name| {
            let mut random = Random::new(seed, ["b", "c"]);
            let node = set(
                node(name, 1),
                "status/allocatable",
                set(amounts(&mut random), "pods", json!("8Ei")),
            );
            set(
                node,
                "status/images",
                json!([{"names": ["web:latest"], "sizeBytes": i64::MAX}]),
            )
        };
        let mut cluster = TestCluster::new([extreme_node("one"), extreme_node("two")]);
        for step in 0..12 {
            let pod = extreme_pod(&mut random, &format!("p{step}"));
            if step % 2 == 0 {
                cluster.put(&pod, ["one", "two"][random.below(2)]);
            } else if cluster.place(&pod).is_err() {
                let (preemptor, class) = cluster.decode_pending(&pod);
                if let Ok(plan) = preempt(&cluster.cache, &class, 1_800_000_000) {
                    assert!(
                        plan.victims
                            .iter()
                            .all(|victim| victim.priority() < preemptor.priority())
                    );
                }
            }
        }
        cluster
            .cache
            .put_node(serde_json::from_value(node("empty", 4)).unwrap());
        let ordinary = set(
            pod("ordinary", 1),
            "spec/nodeSelector",
            json!({"kubernetes.io/hostname": "empty"}),
        );
        assert_eq!(cluster.node_for(&ordinary), "empty");
    }
}

/// Each of these fits in one object. Work that grew with the square of their length would take
/// minutes.
#[test]
fn very_long_lists_are_placed_and_so_are_their_neighbours() {
    let many = |count: usize, item: &dyn Fn(usize) -> Value| Value::from_iter((0..count).map(item));
    let term = |index| {
        let key = format!("k{index}");
        json!({"topologyKey": key, "labelSelector": {}, "namespaceSelector": {}})
    };
    let sidecar = |index| {
        let requests = json!({format!("example.com/r{index}"): "0"});
        json!({
            "name": format!("c{index}"),
            "restartPolicy": "Always",
            "resources": {"requests": requests},
        })
    };
    let ports = |first: usize| many(30_000, &|index| json!({"hostPort": first + index}));
    let disk = |image| {
        let monitors = many(60_000, &|index| json!(format!("m{index}")));
        json!([{"name": "v", "rbd": {"image": image, "monitors": monitors}}])
    };
    let labels = Value::from_iter((0..30_000).map(|index| (format!("l{index}"), "v")));
    let exists = |index| json!({"key": format!("m{index}"), "operator": "Exists"});
    let selector = json!({"matchExpressions": many(20_000, &exists)});
    let long_fields = [
        (
            "spec/containers".into(),
            json!([{"name": "c", "ports": ports(1)}]),
        ),
        (
            "spec/containers".into(),
            json!([{"name": "c", "ports": ports(30_001)}]),
        ),
        ("spec/initContainers".into(), many(12_000, &sidecar)),
        ("spec/volumes".into(), disk("one")),
        ("spec/volumes".into(), disk("two")),
        (
            format!("spec/affinity/podAntiAffinity/{REQUIRED}"),
            many(15_000, &term),
        ),
        (
            format!("spec/affinity/podAntiAffinity/{REQUIRED}"),
            json!([{"topologyKey": "k", "labelSelector": selector}]),
        ),
        (
            "spec/affinity/podAffinity/preferredDuringSchedulingIgnoredDuringExecution".into(),
            many(
                12_000,
                &|index| json!({"weight": 100, "podAffinityTerm": term(index)}),
            ),
        ),
    ];
    let mut cluster = TestCluster::new([node("only", 64)]);
    for (index, (path, value)) in long_fields.into_iter().enumerate() {
        let long = set(
            set(pod(&format!("long{index}"), 0), &path, value),
            "metadata/labels",
            labels.clone(),
        );
        assert_eq!(cluster.node_for(&long), "only", "{path}");
        assert_eq!(
            cluster.node_for(&pod(&format!("ordinary{index}"), 1)),
            "only",
            "after {path}"
        );
    }
    let same_port = set(
        pod("late", 0),
        "spec/containers",
        json!([{"name": "c", "ports": [{"hostPort": 60_000}]}]),
    );
    assert!(
        cluster
            .place(&same_port)
            .unwrap_err()
            .contains("free ports")
    );
}

#[test]
fn a_list_keeps_what_has_become_unreadable() {
    let mut cluster = TestCluster::new([node("gone", 4), node("odd", 1)]);
    cluster.cache.replace_nodes(Vec::new(), ["odd"]);
    assert_eq!(cluster.node_for(&pod("small", 1)), "odd");
    assert!(cluster.place(&pod("large", 2)).is_err());

    let namespace =
        |name| serde_json::from_value::<Namespace>(json!({"metadata": {"name": name}})).unwrap();
    let mut lister = Lister::default();
    assert!(lister.replace(vec![namespace("gone"), namespace("odd")], []));
    assert!(lister.replace(Vec::new(), [("", "odd")]));
    assert!(!lister.replace(Vec::new(), [("", "odd")]));
    assert_eq!(
        [
            lister.remove(&namespace("gone")),
            lister.remove(&namespace("odd"))
        ],
        [false, true]
    );
}
