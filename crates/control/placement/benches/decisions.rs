//! The cost of one decision, with no API: forming the question, choosing among all nodes, and
//! recording the pod there.
//!
//! Each decision also removes the oldest pod, so that the cluster stays as full as it was: one pod
//! for every two nodes.

use std::collections::VecDeque;
use std::rc::Rc;

use divan::Bencher;
use plimsoll_model::Interned;
use plimsoll_placement::{Cluster, Placer, Profile, Question, Reader, Standing};
use serde_json::{Value, from_value, json};

const SIZES: [usize; 3] = [500, 5_000, 50_000];
const HOST: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";

fn main() {
    divan::main();
}

#[divan::bench(args = SIZES, sample_size = 1000)]
fn plain(bencher: Bencher, nodes: usize) {
    measure(bencher, nodes, json!({}));
}

#[divan::bench(args = SIZES, sample_size = 1000)]
fn spread(bencher: Bencher, nodes: usize) {
    let rule = |key, otherwise| json!({"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": otherwise, "labelSelector": peers()});
    measure(
        bencher,
        nodes,
        json!({"topologySpreadConstraints": [rule(ZONE, "DoNotSchedule"), rule(HOST, "ScheduleAnyway")]}),
    );
}

#[divan::bench(args = SIZES, sample_size = 1000)]
fn anti_affinity(bencher: Bencher, nodes: usize) {
    let apart = json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": HOST, "labelSelector": peers()}]});
    measure(
        bencher,
        nodes,
        json!({"affinity": {"podAntiAffinity": apart}}),
    );
}

fn peers() -> Value {
    json!({"matchLabels": {"app": "web"}})
}

fn measure(bencher: Bencher, nodes: usize, mut spec: Value) {
    let (mut cluster, mut reader, mut placer) =
        (Cluster::default(), Reader::default(), Placer::default());
    for number in 0..nodes {
        let (name, cpu) = (format!("n{number}"), 16 << (number % 4));
        let node = json!({
            "metadata": {"name": name, "labels": {HOST: name, ZONE: format!("z{}", number % 3)}},
            "status": {"allocatable": {"cpu": cpu.to_string(), "memory": format!("{}Gi", 4 * cpu), "pods": "250"}},
        });
        cluster.put_node(from_value(node).expect("a node"));
    }
    spec["containers"] = json!([{"name": "main", "image": "web", "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}}}]);
    let replica = |number: usize| {
        let metadata = json!({"namespace": "a", "name": number.to_string(), "uid": number.to_string(), "labels": {"app": "web"}});
        reader
            .pod(
                json!({"metadata": metadata, "spec": spec})
                    .to_string()
                    .as_bytes(),
            )
            .expect("a pod")
    };
    let (mut pods, profile): (VecDeque<_>, _) = (
        (0..nodes / 2).map(replica).collect(),
        Interned::new(Profile::default()),
    );
    let mut decide = || {
        let oldest = pods.pop_front().expect("a pod");
        let Standing::Unbound(unbound) = &oldest.standing else {
            panic!("the pod has a node")
        };
        cluster.remove_pod(&oldest.pod.uid);
        let question = Rc::new(Question::new(
            &cluster,
            &oldest.pod,
            &unbound.wishes,
            &profile,
        ));
        let choice = placer
            .choose(&cluster, &question)
            .expect("room for the pod");
        cluster.put_pod(oldest.pod.clone(), &choice.node);
        pods.push_back(oldest);
    };
    (0..nodes).for_each(|_| decide());
    bencher.counter(1u32).bench_local(decide);
}
