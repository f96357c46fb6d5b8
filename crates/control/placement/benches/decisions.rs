//! Measures one decision without an API server: computing the pod's equivalence class, choosing
//! among all nodes, and assuming the pod there.
//!
//! Each decision also removes the oldest pod, so that the cluster stays as full as it was, with one
//! pod for every two nodes.

use std::collections::VecDeque;
use std::rc::Rc;

use divan::Bencher;
use plimsoll_model::Interned;
use plimsoll_placement::objects::{Assignment, DecodedPod, PodDecoder};
use plimsoll_placement::{EquivalenceClass, Placer, SchedulerCache, SchedulerProfile};
use serde_json::{Value, from_value, json};

const NODE_COUNTS: [usize; 3] = [500, 5_000, 50_000];
const HOST: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";

fn main() {
    divan::main();
}

#[divan::bench(args = NODE_COUNTS, sample_size = 1000)]
fn plain(bencher: Bencher, nodes: usize) {
    measure(bencher, nodes, json!({}));
}

#[divan::bench(args = NODE_COUNTS, sample_size = 1000)]
fn spread(bencher: Bencher, nodes: usize) {
    let constraint = |key, when_unsatisfiable| {
        json!({
            "topologyKey": key,
            "maxSkew": 1,
            "whenUnsatisfiable": when_unsatisfiable,
            "labelSelector": replica_selector(),
        })
    };
    let constraints = [
        constraint(ZONE, "DoNotSchedule"),
        constraint(HOST, "ScheduleAnyway"),
    ];
    measure(
        bencher,
        nodes,
        json!({"topologySpreadConstraints": constraints}),
    );
}

#[divan::bench(args = NODE_COUNTS, sample_size = 1000)]
fn anti_affinity(bencher: Bencher, nodes: usize) {
    let term = json!({"topologyKey": HOST, "labelSelector": replica_selector()});
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
    measure(
        bencher,
        nodes,
        json!({"affinity": {"podAntiAffinity": required}}),
    );
}

fn replica_selector() -> Value {
    json!({"matchLabels": {"app": "web"}})
}

/// Nodes of four sizes in three zones.
fn cache_with_nodes(count: usize) -> SchedulerCache {
    let mut cache = SchedulerCache::default();
    for number in 0..count {
        let name = format!("n{number}");
        let cpu = 16 << (number % 4);
        let memory = format!("{}Gi", 4 * cpu);
        let node = json!({
            "metadata": {"name": name, "labels": {HOST: name, ZONE: format!("z{}", number % 3)}},
            "status": {"allocatable": {"cpu": cpu.to_string(), "memory": memory, "pods": "250"}},
        });
        cache.put_node(from_value(node).expect("a node"));
    }
    cache
}

fn replicas(count: usize, mut spec: Value) -> VecDeque<DecodedPod> {
    let resources = json!({"requests": {"cpu": "100m", "memory": "256Mi"}});
    spec["containers"] = json!([{"name": "main", "image": "web", "resources": resources}]);
    let mut decoder = PodDecoder::default();
    let replica = |number: usize| {
        let name = number.to_string();
        let pod = json!({
            "metadata": {"namespace": "a", "name": name, "uid": name, "labels": {"app": "web"}},
            "spec": spec,
        });
        decoder.decode(pod.to_string().as_bytes()).expect("a pod")
    };
    (0..count).map(replica).collect()
}

fn measure(bencher: Bencher, nodes: usize, spec: Value) {
    let mut cache = cache_with_nodes(nodes);
    let mut pods = replicas(nodes / 2, spec);
    let mut placer = Placer::default();
    let profile = Interned::new(SchedulerProfile::default());
    let mut decide = || {
        let oldest = pods.pop_front().expect("a pod");
        let Assignment::Unbound(unbound) = &oldest.assignment else {
            panic!("the pod has a node")
        };
        cache.remove_pod(&oldest.pod.uid);
        let class = EquivalenceClass::new(&cache, &oldest.pod, &unbound.constraints, &profile);
        let result = placer.schedule_pod(&cache, &Rc::new(class));
        cache.put_pod(oldest.pod.clone(), &result.expect("room for the pod").node);
        pods.push_back(oldest);
    };
    // Fill the cluster and the ranking before anything is measured.
    for _ in 0..nodes {
        decide();
    }
    bencher.counter(1u32).bench_local(decide);
}
