//! Which pods a set gives up first.

#![deny(clippy::indexing_slicing)]

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};

use crate::engine::*;

/// Lower for a pod that has come less far: without a node, not running, not Ready.
fn progress(object: &Object) -> (bool, u8, bool) {
    let pod = object.pod();
    let phase = match pod.phase {
        Phase::Running => 2,
        Phase::Unknown => 1,
        _ => 0,
    };
    (!pod.node.is_empty(), phase, pod.is_ready)
}

type Youth = (i64, i64, i64);

/// Higher for a pod that became Ready later, restarted more often, or was created later.
fn youth(object: &Object) -> Youth {
    let pod = object.pod();
    (
        if pod.is_ready { pod.ready_since } else { 0 },
        pod.restarts,
        object.created,
    )
}

/// A Job's order, which loses the least work: the first pod is the first to go.
pub fn sort_by_work_done(pods: &mut [Rc<Object>]) {
    pods.sort_by_key(|pod| (progress(pod), Reverse(youth(pod))));
}

/// A ReplicaSet's order. First go those that have come least far, then the cheapest, then those in
/// the fullest zone and on the fullest node, and then the youngest. `siblings` are the pods of a
/// Deployment's other sets, which count on their nodes.
pub fn surplus(
    pods: &[Rc<Object>],
    siblings: &[Rc<Object>],
    zone_of: impl Fn(&Object) -> String,
    count: usize,
) -> Vec<Rc<Object>> {
    let mut fullness = Fullness::default();
    let mut classes = BTreeMap::<_, Class>::new();
    for object in pods {
        let (zone, node) = (zone_of(object), &*object.pod().node);
        increment(fullness.zones.entry(zone.clone()).or_default());
        let worth = (
            progress(object),
            object.pod().notes.deletion_cost.unwrap_or(0),
        );
        classes
            .entry(worth)
            .or_default()
            .entry(zone)
            .or_default()
            .entry(node)
            .or_default()
            .push(object);
    }
    for object in pods.iter().chain(siblings) {
        increment(fullness.nodes.entry(&object.pod().node).or_default());
    }
    let mut chosen = Vec::new();
    for class in classes.into_values() {
        take_from_the_fullest(class, &mut fullness, count, &mut chosen);
    }
    chosen
}

/// Pods of equal worth, by zone and node.
type Class<'a> = BTreeMap<String, BTreeMap<&'a str, Vec<&'a Rc<Object>>>>;

/// How many pods are left in each place.
#[derive(Default)]
struct Fullness<'a> {
    zones: HashMap<String, usize>,
    nodes: HashMap<&'a str, usize>,
}

fn increment(count: &mut usize) {
    *count = count.saturating_add(1);
}

/// Adds to `chosen` until it has `count` pods or the class has none left. Taking a pod changes the
/// rank of only its own node and zone, so each of these waits in a heap and goes back in with its
/// new rank.
fn take_from_the_fullest<'a>(
    mut class: Class<'a>,
    fullness: &mut Fullness<'a>,
    count: usize,
    chosen: &mut Vec<Rc<Object>>,
) {
    let node_rank = |fullness: &Fullness, node: &'a str, pods: &[&Rc<Object>]| {
        Some((*fullness.nodes.get(node)?, youth(pods.last()?), node))
    };
    let zone_rank =
        |fullness: &Fullness, zone: String, nodes: &BinaryHeap<(usize, Youth, &'a str)>| {
            Some((*fullness.zones.get(&zone)?, *nodes.peek()?, zone))
        };
    let (mut zones, mut nodes_in) = (BinaryHeap::new(), HashMap::new());
    for (zone, nodes) in &mut class {
        nodes
            .values_mut()
            .for_each(|pods| pods.sort_by_key(|pod| youth(pod)));
        let ranked = nodes
            .iter()
            .filter_map(|(node, pods)| node_rank(fullness, node, pods))
            .collect();
        zones.extend(zone_rank(fullness, zone.clone(), &ranked));
        nodes_in.insert(zone.clone(), ranked);
    }
    while chosen.len() < count
        && let Some((in_zone, (on_node, _, node), zone)) = zones.pop()
        && let Some(pods) = class.get_mut(&zone).and_then(|nodes| nodes.get_mut(node))
        && let Some(nodes) = nodes_in.get_mut(&zone)
    {
        chosen.extend(pods.pop().cloned());
        fullness
            .zones
            .insert(zone.clone(), in_zone.saturating_sub(1));
        fullness.nodes.insert(node, on_node.saturating_sub(1));
        nodes.pop();
        nodes.extend(node_rank(fullness, node, pods));
        zones.extend(zone_rank(fullness, zone, nodes));
    }
}

#[cfg(test)]
mod tests {
    use super::super::extremes;
    use super::*;

    fn pod(name: &str, node: &str, phase: &str) -> Rc<Object> {
        let whole = json!({"metadata": {"name": name}, "spec": {"nodeName": node}, "status": {"phase": phase}});
        Object::fixture(PODS, &whole)
    }

    fn names(pods: &[Rc<Object>]) -> Vec<&str> {
        pods.iter().map(|pod| pod.name()).collect()
    }

    #[test]
    fn a_pending_pod_goes_before_one_whose_state_is_unknown() {
        let pods = [
            pod("a", "n1", "Unknown"),
            pod("b", "n1", "Running"),
            pod("c", "n2", "Pending"),
        ];
        assert_eq!(
            names(&surplus(&pods, &[], |_| String::new(), 2)),
            ["c", "a"]
        );
    }

    #[test]
    fn a_node_that_has_a_pod_of_another_set_gives_way_first() {
        let pods = [pod("a", "n1", "Running"), pod("b", "n2", "Running")];
        for (node, expected) in [("n1", "a"), ("n2", "b")] {
            assert_eq!(
                names(&surplus(
                    &pods,
                    &[pod("new", node, "Running")],
                    |_| String::new(),
                    1
                )),
                [expected]
            );
        }
    }

    /// The oracle ranks all the pods that are left before each choice.
    #[test]
    fn each_choice_is_the_first_of_what_is_left() {
        let zone_of = |pod: &Object| (&*pod.pod().node == "n3").to_string();
        extremes::for_seeds(300, |rng| {
            let mut left = extremes::pods(rng);
            let chosen = surplus(&left, &[], zone_of, usize::MAX);
            assert_eq!(chosen.len(), left.len());
            for pod in chosen {
                let rank = |pod: &Rc<Object>| {
                    let in_zone = left
                        .iter()
                        .filter(|other| zone_of(other) == zone_of(pod))
                        .count();
                    let on_node = left
                        .iter()
                        .filter(|other| other.pod().node == pod.pod().node)
                        .count();
                    (
                        progress(pod),
                        pod.pod().notes.deletion_cost.unwrap_or(0),
                        Reverse((in_zone, on_node, youth(pod))),
                    )
                };
                assert_eq!(Some(rank(&pod)), left.iter().map(rank).min());
                left.retain(|other| other.uid != pod.uid);
            }
        });
    }
}
