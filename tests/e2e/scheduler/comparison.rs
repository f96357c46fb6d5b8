//! Both schedulers on the same random clusters. Each pod is tried alone, so that no choice of node
//! affects the next.

use super::stage::*;
use crate::harness::*;
use plimsoll_random_objects::Random;

const NODE_COUNT: usize = 6;
const RESIDENTS: usize = 12;
const PROBES: usize = 30;

pub fn run(stage: &Stage) {
    let (mut placed, mut refused) = (0, 0);
    stage.sandbox.stop("scheduler");
    for seed in 0..if long() { 30 } else { 4 } {
        let mut random = Random::new(seed, [&stage.red.name, &stage.ns.name]);
        (0..NODE_COUNT).for_each(|number| stage.add_node(random.node(&format!("n{number}"))));
        for number in 0..RESIDENTS {
            let node = format!("n{}", random.below(NODE_COUNT));
            let pod = random
                .pod(&format!("resident-{number}"))
                .spec(json!({"nodeName": node}));
            stage.api.post(&collection(&pod), &pod);
        }
        let probes: Vec<_> = (0..PROBES)
            .map(|number| random.pod(&format!("probe-{number}")))
            .collect();
        let ours = with(stage, "ours", || {
            probes
                .iter()
                .map(|pod| verdict(stage, pod))
                .collect::<Vec<_>>()
        });
        with(stage, "upstream", || {
            for (pod, ours) in probes.iter().zip(ours) {
                // kube-scheduler may see a pod before it has seen the deletion of the one before.
                let theirs = Some(verdict(stage, pod))
                    .filter(|it| *it == ours)
                    .unwrap_or_else(|| verdict(stage, pod));
                assert_eq!(ours, theirs, "seed {seed}: {pod}");
                *if ours.is_ok() {
                    &mut placed
                } else {
                    &mut refused
                } += 1;
            }
        });
        stage.clear();
    }
    println!("both placed {placed} pods, and refused {refused} in the same words");
    assert!(
        placed > 20 && refused > 20,
        "{placed} placed and {refused} refused prove too little"
    );
}

fn with<T>(stage: &Stage, program: &str, work: impl FnOnce() -> T) -> T {
    stage
        .sandbox
        .control("start-part")
        .args(["scheduler", "--program", program])
        .run()
        .success();
    let result = work();
    stage.sandbox.kill("scheduler");
    result
}

fn collection(pod: &Value) -> String {
    format!(
        "/api/v1/namespaces/{}/pods",
        pod["metadata"]["namespace"].text()
    )
}

/// The error is the count of nodes by reason.
fn verdict(stage: &Stage, pod: &Value) -> Result<(), String> {
    stage.api.post(&collection(pod), pod);
    let judged = stage
        .api
        .wait(&collection(pod), pod.name(), "a verdict", |pod| {
            !pod.condition("PodScheduled").is_null()
        });
    stage.remove(&format!("{}/{}", collection(pod), pod.name()));
    if judged.is("PodScheduled") {
        Ok(())
    } else {
        Err(complaint(&judged).split(". ").next().unwrap().into())
    }
}
