//! Random histories, in which every decision of the fast path is held to the exhaustive one.

use plimsoll_placement::catalog::Namespace;
use plimsoll_placement::{Diagnosis, Placer, preempt};
use serde_json::{Value, from_value, json};

use crate::oracle::{Oracle, terms};
use crate::world::{World, set};
use plimsoll_random_objects::Random;

const NODES: usize = 8;
const STEPS: usize = 120;

struct Run {
    random: Random,
    world: World,
    oracle: Oracle,
    /// How many pods were placed, found no node, and could preempt.
    outcomes: [usize; 3],
}

#[test]
fn the_fast_path_agrees_with_the_exhaustive_one() {
    let is_long = std::env::var("PLIMSOLL_TEST_LONG").is_ok_and(|value| value == "1");
    let mut totals = [0; 3];
    for seed in 0..if is_long { 2000 } else { 100 } {
        println!("seed {seed}");
        let (random, world) = (Random::new(seed, ["a", "b"]), World::new([]));
        let mut run = Run {
            random,
            world,
            oracle: Oracle::default(),
            outcomes: [0; 3],
        };
        run.play();
        totals = [0, 1, 2].map(|index| totals[index] + run.outcomes[index]);
    }
    assert!(
        totals.iter().all(|total| *total > 300),
        "some outcome is too rare to prove anything: {totals:?}"
    );
}

impl Run {
    fn play(&mut self) {
        self.world
            .add::<Namespace>(json!({"metadata": {"name": "a", "labels": {"team": "red"}}}));
        (0..NODES).for_each(|number| self.change_node(&format!("n{number}")));
        // Few shapes with many replicas, so that rankings are kept and caught up.
        let shapes: Vec<_> = (0..8)
            .map(|_| {
                set(
                    self.random.pod(""),
                    "spec/priority",
                    json!(self.random.below(3)),
                )
            })
            .collect();
        for step in 0..STEPS {
            let node = format!("n{}", self.random.below(NODES + 1));
            let pod = set(
                shapes[self.random.below(shapes.len())].clone(),
                "metadata/uid",
                json!(step.to_string()),
            );
            let pod = set(pod, "metadata/labels/index", json!(step.to_string()));
            match self.random.below(40) {
                0 => self.change_node(&node),
                1 => {
                    self.oracle.nodes.remove(&node);
                    self.world.cluster.remove_node(&node);
                }
                2 | 3 => self.put(pod, node),
                kind @ 4..14 if !self.oracle.pods.is_empty() => {
                    let (pod, node) = self
                        .oracle
                        .pods
                        .swap_remove(self.random.below(self.oracle.pods.len()));
                    match kind {
                        4 => self.put(
                            set(
                                pod,
                                "metadata/deletionTimestamp",
                                json!("2100-01-01T00:00:00Z"),
                            ),
                            node,
                        ),
                        5 => self.put(set(pod, "metadata/labels/app", json!("db")), node),
                        _ => self
                            .world
                            .cluster
                            .remove_pod(&pod["metadata"]["uid"].as_str().unwrap().into()),
                    }
                }
                _ => self.schedule(pod),
            }
        }
    }

    fn change_node(&mut self, name: &str) {
        let node = self.random.node(name);
        self.world
            .cluster
            .put_node(from_value(node.clone()).unwrap());
        self.oracle.nodes.insert(name.into(), node);
    }

    fn put(&mut self, pod: Value, node: String) {
        self.world.put(&pod, &node);
        self.oracle.pods.push((pod, node));
    }

    fn schedule(&mut self, pod: Value) {
        let (_, question) = self.world.ask(&pod);
        let cluster = &self.world.cluster;
        let expected: Vec<_> = self
            .oracle
            .nodes
            .keys()
            .filter(|name| self.oracle.fits(&pod, name))
            .cloned()
            .collect();
        let findings = Diagnosis::new(cluster, &question).findings.unwrap();
        let mut open: Vec<_> = findings
            .iter()
            .filter(|(_, why)| why.is_empty())
            .map(|(node, _)| &*node.name)
            .collect();
        open.sort_unstable();
        assert_eq!(open, expected, "{pod}");

        let choice = self.world.placer.choose(cluster, &question);
        assert_eq!(
            choice,
            Placer::default().choose(cluster, &question),
            "a kept ranking went stale for {pod}"
        );
        assert_eq!(choice.is_some(), !expected.is_empty(), "{pod}");
        self.outcomes[usize::from(choice.is_none())] += 1;
        match choice {
            Some(choice) => {
                assert!(open.contains(&&*choice.node), "{pod}");
                self.put(pod, choice.node.to_string());
            }
            None => self.check_preemption(&pod),
        }
    }

    fn check_preemption(&mut self, pod: &Value) {
        let (_, question) = self.world.ask(pod);
        let is_lower =
            |other: &Value| other["spec"]["priority"].as_i64() < pod["spec"]["priority"].as_i64();
        let fits_without = |name: &str, goes: &dyn Fn(&Value) -> bool| {
            let mut after = self.oracle.clone();
            after
                .pods
                .retain(|(other, node)| node != name || !is_lower(other) || !goes(other));
            after.fits(pod, name)
        };
        // As upstream, the scheduler doesn't remove pods in order to satisfy an affinity.
        let is_plain = terms(pod, "podAffinity").is_empty();
        let Ok(plan) = preempt(&self.world.cluster, &question, 0) else {
            assert!(
                !is_plain
                    || !self
                        .oracle
                        .nodes
                        .keys()
                        .any(|name| fits_without(name, &|_| true)),
                "{pod}"
            );
            return;
        };
        let goes = |other: &Value| {
            plan.victims
                .iter()
                .any(|victim| other["metadata"]["uid"] == victim.uid.as_str())
                || !other["metadata"]["deletionTimestamp"].is_null()
        };
        assert!(fits_without(&plan.node, &goes), "{pod}");
        for victim in &plan.victims {
            assert!(i64::from(victim.priority()) < pod["spec"]["priority"].as_i64().unwrap());
            let others =
                |other: &Value| goes(other) && other["metadata"]["uid"] != victim.uid.as_str();
            assert!(
                !is_plain || !fits_without(&plan.node, &others),
                "{} needn't go for {pod}",
                victim.uid
            );
        }
        self.outcomes[2] += 1;
    }
}
