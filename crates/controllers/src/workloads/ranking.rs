//! Which pods a set gives up first.

use std::cmp::Reverse;
use std::collections::HashMap;

use plimsoll_model::items;

use crate::engine::*;

const ZONE: &str = "topology.kubernetes.io/zone";

/// First those that are of least use, then the cheapest, then from the fullest zone and node, and then the newest.
/// A zone is the domain of the pod's first spread constraint, if it has one.
pub fn surplus(cx: &Context, pods: &[Rc<Object>], count: usize) -> Vec<Rc<Object>> {
    if count >= pods.len() {
        return pods.to_vec();
    }
    let mut numbers = HashMap::new();
    let mut number = |place: (bool, String)| {
        let next = numbers.len();
        *numbers.entry(place).or_insert(next)
    };
    let mut left = Vec::new();
    for object in pods {
        let pod = object.pod();
        let key = items(&pod.shape.topology_spread_constraints).first().map_or(ZONE, |spread| &spread.topology_key);
        let zone = cx.store.named(NODES, &pod.node).map(|node| node.label(key).to_owned()).unwrap_or_default();
        left.push((object, [number((true, zone)), number((false, pod.node.to_string()))]));
    }
    let mut fullness = vec![0; numbers.len()];
    left.iter().flat_map(|(_, places)| places).for_each(|place| fullness[*place] += 1);
    let mut chosen = Vec::new();
    while chosen.len() < count {
        let rank = |index: &usize| {
            let (object, places) = left[*index];
            let pod = object.pod();
            let worth =
                (!pod.node.is_empty(), pod.phase == Phase::Running, pod.is_ready, pod.notes.deletion_cost.unwrap_or(0));
            (worth, Reverse((places.map(|place| fullness[place]), pod.ready_since, pod.restarts, object.created)))
        };
        let Some(index) = (0..left.len()).min_by_key(rank) else { break };
        let (object, places) = left.swap_remove(index);
        places.iter().for_each(|place| fullness[*place] -= 1);
        chosen.push(object.clone());
    }
    chosen
}
