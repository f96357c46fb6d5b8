//! Chooses which pods an owner deletes first when it scales down.

#![deny(clippy::indexing_slicing)]

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::rc::Rc;

use plimsoll_model::PodPhase;

use crate::cache::{MaxRestarts, Object};
use crate::views::Time;

/// How far a pod has come. The pod with the least goes first. Fields compare in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Progress {
    is_scheduled: bool,
    phase_rank: u8,
    is_ready: bool,
}

impl Progress {
    fn of(object: &Object) -> Self {
        let pod = object.pod();
        Self {
            is_scheduled: !pod.node_name.is_empty(),
            phase_rank: match pod.phase {
                PodPhase::Running => 2,
                PodPhase::Unknown => 1,
                _ => 0,
            },
            is_ready: pod.is_ready,
        }
    }
}

/// How recently a pod began to serve. The pod with the most goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Recency {
    ready_since: Option<Time>,
    restarts: MaxRestarts,
    created: Time,
}

impl Recency {
    fn of(object: &Object) -> Self {
        let pod = object.pod();
        Self {
            ready_since: pod.is_ready.then_some(pod.ready_transition_time),
            restarts: pod.max_restarts,
            created: object.creation_timestamp,
        }
    }
}

fn deletion_cost(pod: &Object) -> i32 {
    pod.pod().annotations.deletion_cost.unwrap_or(0)
}

/// Sorts a Job's pods so that deleting from the front loses the least work.
pub fn sort_by_work_done(pods: &mut [Rc<Object>]) {
    pods.sort_by_key(|pod| (Progress::of(pod), Reverse(Recency::of(pod))));
}

/// The `count` pods that a ReplicaSet deletes, in order.
///
/// First go those that have come least far, then those with the lowest deletion cost, then those in
/// the fullest zone and on the fullest node, and then the most recent. `related` are the pods of
/// its Deployment's other ReplicaSets, which count on their nodes.
pub fn pods_to_delete(
    pods: &[Rc<Object>],
    related: &[Rc<Object>],
    zone_of: impl Fn(&Object) -> String,
    count: usize,
) -> Vec<Rc<Object>> {
    let mut counts = PodCounts::default();
    let mut tiers = BTreeMap::<_, Tier>::new();
    for pod in pods {
        let zone = zone_of(pod);
        increment(counts.by_zone.entry(zone.clone()).or_default());
        let tier = tiers.entry((Progress::of(pod), deletion_cost(pod)));
        let nodes = tier.or_default().entry(zone).or_default();
        nodes.entry(&pod.pod().node_name).or_default().push(pod);
    }
    for pod in pods.iter().chain(related) {
        increment(counts.by_node.entry(&pod.pod().node_name).or_default());
    }
    let mut chosen = Vec::new();
    for tier in tiers.into_values() {
        take_from_fullest(tier, &mut counts, count, &mut chosen);
    }
    chosen
}

/// Pods of equal progress and deletion cost, by zone and node.
type Tier<'a> = BTreeMap<String, BTreeMap<&'a str, Vec<&'a Rc<Object>>>>;

/// How many pods are left in each zone and on each node.
#[derive(Default)]
struct PodCounts<'a> {
    by_zone: HashMap<String, usize>,
    by_node: HashMap<&'a str, usize>,
}

/// The node with the greatest rank in its zone loses a pod next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct NodeRank<'a> {
    pods: usize,
    most_recent: Recency,
    name: &'a str,
}

/// The zone with the greatest rank loses a pod next.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ZoneRank<'a> {
    pods: usize,
    fullest_node: NodeRank<'a>,
    name: String,
}

impl<'a> PodCounts<'a> {
    /// `None` if the node has no `candidates` left. The most recent is the last.
    fn rank_node(&self, name: &'a str, candidates: &[&Rc<Object>]) -> Option<NodeRank<'a>> {
        Some(NodeRank {
            pods: *self.by_node.get(name)?,
            most_recent: Recency::of(candidates.last()?),
            name,
        })
    }

    fn rank_zone(&self, name: String, nodes: &BinaryHeap<NodeRank<'a>>) -> Option<ZoneRank<'a>> {
        Some(ZoneRank {
            pods: *self.by_zone.get(&name)?,
            fullest_node: *nodes.peek()?,
            name,
        })
    }
}

fn increment(count: &mut usize) {
    *count = count.saturating_add(1);
}

/// Adds to `chosen` until it has `count` pods, or the tier has none left.
///
/// Taking a pod changes the ranks of only its own node and zone. So nodes and zones are kept in
/// heaps, and only those two are ranked again.
fn take_from_fullest<'a>(
    mut tier: Tier<'a>,
    counts: &mut PodCounts<'a>,
    count: usize,
    chosen: &mut Vec<Rc<Object>>,
) {
    let mut zones = BinaryHeap::new();
    let mut nodes_by_zone = HashMap::new();
    for (zone, nodes) in &mut tier {
        let mut ranked = BinaryHeap::new();
        for (node, candidates) in nodes {
            candidates.sort_by_key(|pod| Recency::of(pod));
            ranked.extend(counts.rank_node(node, candidates));
        }
        zones.extend(counts.rank_zone(zone.clone(), &ranked));
        nodes_by_zone.insert(zone.clone(), ranked);
    }
    while chosen.len() < count
        && let Some(zone) = zones.pop()
        && let Some(nodes) = nodes_by_zone.get_mut(&zone.name)
        && let Some(node) = nodes.pop()
        && let Some(candidates_by_node) = tier.get_mut(&zone.name)
        && let Some(candidates) = candidates_by_node.get_mut(node.name)
    {
        chosen.extend(candidates.pop().cloned());
        let left_in_zone = zone.pods.saturating_sub(1);
        let left_on_node = node.pods.saturating_sub(1);
        counts.by_zone.insert(zone.name.clone(), left_in_zone);
        counts.by_node.insert(node.name, left_on_node);
        nodes.extend(counts.rank_node(node.name, candidates));
        zones.extend(counts.rank_zone(zone.name, nodes));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cache::resource::PODS;
    use crate::testing::{self, extremes};

    fn pod(name: &str, node: &str, phase: &str) -> Rc<Object> {
        let whole = json!({
            "metadata": {"name": name},
            "spec": {"nodeName": node},
            "status": {"phase": phase},
        });
        testing::object(PODS, &whole)
    }

    fn chosen(pods: &[Rc<Object>], related: &[Rc<Object>], count: usize) -> Vec<String> {
        let chosen = pods_to_delete(pods, related, |_| String::new(), count);
        chosen.iter().map(|pod| pod.name().to_owned()).collect()
    }

    #[test]
    fn a_pending_pod_goes_before_one_whose_state_is_unknown() {
        let pods = [
            pod("a", "n1", "Unknown"),
            pod("b", "n1", "Running"),
            pod("c", "n2", "Pending"),
        ];
        assert_eq!(chosen(&pods, &[], 2), ["c", "a"]);
    }

    #[test]
    fn a_node_that_has_a_pod_of_another_set_gives_way_first() {
        let pods = [pod("a", "n1", "Running"), pod("b", "n2", "Running")];
        for (node, expected) in [("n1", "a"), ("n2", "b")] {
            assert_eq!(chosen(&pods, &[pod("new", node, "Running")], 1), [expected]);
        }
    }

    #[test]
    fn restarts_count_by_the_worst_regular_container_and_then_the_worst_sidecar() {
        let restarted = |name, [first, second, sidecar, init]: [i32; 4]| {
            let status = |name, count| json!({"name": name, "restartCount": count});
            let whole = json!({
                "metadata": {"name": name},
                "spec": {"initContainers": [
                    {"name": "init"},
                    {"name": "sidecar", "restartPolicy": "Always"},
                ]},
                "status": {
                    "containerStatuses": [status("first", first), status("second", second)],
                    "initContainerStatuses": [status("init", init), status("sidecar", sidecar)],
                },
            });
            testing::object(PODS, &whole)
        };
        let mut pods = [
            restarted("init", [0, 0, 0, 9]),
            restarted("sidecar", [0, 0, 8, 0]),
            restarted("both", [2, 2, 0, 0]),
            restarted("one", [0, 3, 0, 0]),
        ];
        let expected = ["one", "both", "sidecar", "init"];
        assert_eq!(chosen(&pods, &[], 4), expected);
        sort_by_work_done(&mut pods);
        assert_eq!(pods.each_ref().map(|pod| pod.name()), expected);
    }

    /// The oracle ranks all the pods that are left before each choice.
    #[test]
    fn each_choice_is_the_first_of_what_is_left() {
        let zone_of = |pod: &Object| (&*pod.pod().node_name == "n3").to_string();
        extremes::for_seeds(300, |rng| {
            let mut left = extremes::pods(rng);
            let chosen = pods_to_delete(&left, &[], zone_of, usize::MAX);
            assert_eq!(chosen.len(), left.len());
            for pod in chosen {
                let rank = |pod: &Rc<Object>| {
                    let node = &pod.pod().node_name;
                    let in_zone = left.iter().filter(|other| zone_of(other) == zone_of(pod));
                    let on_node = left.iter().filter(|other| other.pod().node_name == *node);
                    let fullness = (in_zone.count(), on_node.count(), Recency::of(pod));
                    (Progress::of(pod), deletion_cost(pod), Reverse(fullness))
                };
                assert_eq!(Some(rank(&pod)), left.iter().map(rank).min());
                left.retain(|other| other.uid != pod.uid);
            }
        });
    }
}
