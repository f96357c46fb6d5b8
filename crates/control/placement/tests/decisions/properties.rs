//! Plays random histories of a cluster, and compares every decision with the oracle's.

use plimsoll_placement::objects::Namespace;
use plimsoll_placement::{Diagnosis, Placer, preempt};
use plimsoll_random_objects::Random;
use serde_json::{Value, from_value, json};

use crate::fixtures::{TestCluster, set};
use crate::oracle::{Oracle, terms};

const NODES: usize = 8;
const STEPS: usize = 120;

/// How many pods met each outcome.
#[derive(Debug, Default)]
struct Outcomes {
    scheduled: usize,
    unschedulable: usize,
    could_preempt: usize,
}

struct History<'a> {
    random: Random,
    cluster: TestCluster,
    oracle: Oracle,
    outcomes: &'a mut Outcomes,
}

#[test]
fn the_fast_path_agrees_with_the_exhaustive_one() {
    let is_long = std::env::var("PLIMSOLL_TEST_LONG").is_ok_and(|value| value == "1");
    let seeds = if is_long { 2000 } else { 100 };
    let mut outcomes = Outcomes::default();
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut history = History {
            random: Random::new(seed, ["a", "b"]),
            cluster: TestCluster::new([]),
            oracle: Oracle::default(),
            outcomes: &mut outcomes,
        };
        history.play();
    }
    assert!(
        outcomes.scheduled > 300 && outcomes.unschedulable > 300 && outcomes.could_preempt > 300,
        "some outcome is too rare to prove anything: {outcomes:?}"
    );
}

impl History<'_> {
    fn play(&mut self) {
        let namespace = json!({"metadata": {"name": "a", "labels": {"team": "red"}}});
        self.cluster.add::<Namespace>(namespace);
        for number in 0..NODES {
            self.change_node(&format!("n{number}"));
        }
        // There are few templates with many replicas, so that rankings are cached and catch up.
        let templates: Vec<_> = (0..8).map(|_| self.random_template()).collect();
        for step in 0..STEPS {
            let node = format!("n{}", self.random.below(NODES + 1));
            let mut pod = templates[self.random.below(templates.len())].clone();
            pod["metadata"]["uid"] = json!(step.to_string());
            pod["metadata"]["labels"]["index"] = json!(step.to_string());
            match self.random.below(40) {
                0 => self.change_node(&node),
                1 => {
                    self.oracle.nodes.remove(&node);
                    self.cluster.cache.remove_node(&node);
                }
                2 | 3 => self.put(pod, node),
                kind @ 4..14 if !self.oracle.pods.is_empty() => self.change_bound_pod(kind),
                _ => self.schedule(pod),
            }
        }
    }

    fn random_template(&mut self) -> Value {
        let pod = self.random.pod("");
        set(pod, "spec/priority", json!(self.random.below(3)))
    }

    /// Marks a random pod as terminating if `kind` is 4, relabels it if 5, and else removes it.
    fn change_bound_pod(&mut self, kind: usize) {
        let index = self.random.below(self.oracle.pods.len());
        let (mut pod, node) = self.oracle.pods.swap_remove(index);
        match kind {
            4 => pod["metadata"]["deletionTimestamp"] = json!("2100-01-01T00:00:00Z"),
            5 => pod["metadata"]["labels"]["app"] = json!("db"),
            _ => {
                let uid = pod["metadata"]["uid"].as_str().unwrap();
                return self.cluster.cache.remove_pod(&uid.into());
            }
        }
        self.put(pod, node);
    }

    fn change_node(&mut self, name: &str) {
        let node = self.random.node(name);
        self.cluster
            .cache
            .put_node(from_value(node.clone()).unwrap());
        self.oracle.nodes.insert(name.into(), node);
    }

    fn put(&mut self, pod: Value, node: String) {
        self.cluster.put(&pod, &node);
        self.oracle.pods.push((pod, node));
    }

    fn schedule(&mut self, pod: Value) {
        let (_, class) = self.cluster.decode_pending(&pod);
        let cache = &self.cluster.cache;
        let mut expected: Vec<_> = self.oracle.nodes.keys().cloned().collect();
        expected.retain(|name| self.oracle.fits(&pod, name));
        let results = Diagnosis::new(cache, &class).results.unwrap();
        let passed = results.iter().filter(|result| result.reasons.is_empty());
        let mut feasible: Vec<_> = passed.map(|result| &*result.node.name).collect();
        feasible.sort_unstable();
        assert_eq!(feasible, expected, "{pod}");

        let chosen = self.cluster.placer.schedule_pod(cache, &class);
        let chosen_afresh = Placer::default().schedule_pod(cache, &class);
        assert_eq!(
            chosen, chosen_afresh,
            "a cached ranking went stale for {pod}"
        );
        assert_eq!(chosen.is_some(), !expected.is_empty(), "{pod}");
        if let Some(chosen) = chosen {
            assert!(feasible.contains(&&*chosen.node), "{pod}");
            self.outcomes.scheduled += 1;
            self.put(pod, chosen.node.to_string());
        } else {
            self.outcomes.unschedulable += 1;
            self.check_preemption(&pod);
        }
    }

    /// Checks that preemption finds a node if there is one, and that it takes no needless victim.
    fn check_preemption(&mut self, pod: &Value) {
        let (_, class) = self.cluster.decode_pending(pod);
        let priority = |pod: &Value| pod["spec"]["priority"].as_i64().unwrap();
        let fits_without = |name: &str, leaves: &dyn Fn(&Value) -> bool| {
            let mut after = self.oracle.clone();
            after.pods.retain(|(other, node)| {
                !(node == name && priority(other) < priority(pod) && leaves(other))
            });
            after.fits(pod, name)
        };
        // As kube-scheduler, the scheduler doesn't remove pods in order to satisfy an affinity.
        let has_affinity = !terms(pod, "podAffinity").is_empty();
        let Ok(preemption) = preempt(&self.cluster.cache, &class, 0) else {
            let mut nodes = self.oracle.nodes.keys();
            let could_help = nodes.any(|name| fits_without(name, &|_| true));
            assert!(has_affinity || !could_help, "{pod}");
            return;
        };
        let leaves = |other: &Value| {
            let mut victims = preemption.victims.iter();
            victims.any(|victim| other["metadata"]["uid"] == victim.uid.as_str())
                || !other["metadata"]["deletionTimestamp"].is_null()
        };
        assert!(fits_without(&preemption.node, &leaves), "{pod}");
        for victim in &preemption.victims {
            assert!(i64::from(victim.priority()) < priority(pod));
            let all_but_this =
                |other: &Value| leaves(other) && other["metadata"]["uid"] != victim.uid.as_str();
            assert!(
                has_affinity || !fits_without(&preemption.node, &all_but_this),
                "{} needn't go for {pod}",
                victim.uid
            );
        }
        self.outcomes.could_preempt += 1;
    }
}
