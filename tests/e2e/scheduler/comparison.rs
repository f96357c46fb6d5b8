//! Both schedulers on the same random clusters. Each pod is tried alone, so that no choice of node
//! affects the next.

use super::cluster::*;
use crate::harness::*;
use plimsoll_random_objects::Random;

const NODE_COUNT: usize = 6;
const RESIDENTS: usize = 12;
const PROBES: usize = 30;

pub fn run(cluster: &SchedulerCluster) {
    let (mut placed, mut refused) = (0, 0);
    cluster.sandbox.stop("scheduler");
    for seed in 0..if long() { 30 } else { 4 } {
        let mut random = Random::new(seed, [&cluster.red.name, &cluster.ns.name]);
        (0..NODE_COUNT).for_each(|number| cluster.add_node(random.node(&format!("n{number}"))));
        for number in 0..RESIDENTS {
            let node = format!("n{}", random.below(NODE_COUNT));
            let pod = random
                .pod(&format!("resident-{number}"))
                .spec(json!({"nodeName": node}));
            cluster.api.post(&collection(&pod), &pod);
        }
        let probes: Vec<_> = (0..PROBES)
            .map(|number| random.pod(&format!("probe-{number}")))
            .collect();
        let ours = with(cluster, "ours", || {
            probes
                .iter()
                .map(|pod| verdict(cluster, pod))
                .collect::<Vec<_>>()
        });
        with(cluster, "upstream", || {
            for (pod, ours) in probes.iter().zip(ours) {
                // kube-scheduler may see a pod before it has seen the deletion of the one before.
                let theirs = Some(verdict(cluster, pod))
                    .filter(|it| *it == ours)
                    .unwrap_or_else(|| verdict(cluster, pod));
                assert_eq!(ours, theirs, "seed {seed}: {pod}");
                *if ours.is_ok() {
                    &mut placed
                } else {
                    &mut refused
                } += 1;
            }
        });
        cluster.clear();
    }
    println!("both placed {placed} pods, and refused {refused} in the same words");
    assert!(
        placed > 20 && refused > 20,
        "{placed} placed and {refused} refused prove too little"
    );
}

fn with<T>(cluster: &SchedulerCluster, program: &str, work: impl FnOnce() -> T) -> T {
    cluster
        .sandbox
        .control("start-part")
        .args(["scheduler", "--program", program])
        .run()
        .success();
    let result = work();
    cluster.sandbox.kill("scheduler");
    result
}

fn collection(pod: &Value) -> String {
    format!(
        "/api/v1/namespaces/{}/pods",
        pod["metadata"]["namespace"].text()
    )
}

/// The error is the count of nodes by reason.
fn verdict(cluster: &SchedulerCluster, pod: &Value) -> Result<(), String> {
    cluster.api.post(&collection(pod), pod);
    let judged = cluster
        .api
        .wait(&collection(pod), pod.name(), "a verdict", |pod| {
            !pod.condition("PodScheduled").is_null()
        });
    cluster.remove(&format!("{}/{}", collection(pod), pod.name()));
    if judged.is("PodScheduled") {
        Ok(())
    } else {
        Err(complaint(&judged).split(". ").next().unwrap().into())
    }
}
