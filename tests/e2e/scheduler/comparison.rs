//! Both schedulers on the same random clusters. Each pod is tried alone, so that no choice of node
//! affects the next.

use super::cluster::*;
use crate::harness::*;
use plimsoll_random_objects::Random;

const NODE_COUNT: usize = 6;
const RESIDENTS: usize = 12;
const PROBES: usize = 30;

pub fn run(cluster: &SchedulerCluster) {
    let mut placed = 0;
    let mut refused = 0;
    cluster.sandbox.stop("scheduler");
    for seed in 0..if long() { 30 } else { 4 } {
        let mut random = Random::new(seed, [&cluster.red.name, &cluster.ns.name]);
        for number in 0..NODE_COUNT {
            cluster.add_node(random.node(&format!("n{number}")));
        }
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
        let ours = with_scheduler(cluster, "ours", || {
            probes
                .iter()
                .map(|pod| try_pod(cluster, pod))
                .collect::<Vec<_>>()
        });
        with_scheduler(cluster, "upstream", || {
            for (pod, ours) in probes.iter().zip(ours) {
                // kube-scheduler may see a pod before it has seen the deletion of the one before.
                let mut theirs = try_pod(cluster, pod);
                if theirs != ours {
                    theirs = try_pod(cluster, pod);
                }
                assert_eq!(ours, theirs, "seed {seed}: {pod}");
                match ours {
                    None => placed += 1,
                    Some(_) => refused += 1,
                }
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

/// Runs `work` while `program`, which is `ours` or `upstream`, is the scheduler.
fn with_scheduler<T>(cluster: &SchedulerCluster, program: &str, work: impl FnOnce() -> T) -> T {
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

/// Has the running scheduler try a pod, and then deletes the pod. Returns `None` if it got a node,
/// and otherwise the count of nodes by reason.
fn try_pod(cluster: &SchedulerCluster, pod: &Value) -> Option<String> {
    cluster.api.post(&collection(pod), pod);
    let tried = cluster.api.wait(
        &collection(pod),
        pod.name(),
        "a scheduling attempt",
        |pod| !pod.condition("PodScheduled").is_null(),
    );
    cluster.remove(&format!("{}/{}", collection(pod), pod.name()));
    if tried.is("PodScheduled") {
        None
    } else {
        Some(
            scheduling_message(&tried)
                .split(". ")
                .next()
                .unwrap()
                .into(),
        )
    }
}
