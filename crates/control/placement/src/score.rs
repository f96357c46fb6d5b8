//! How good a node is for a pod, by kube-scheduler's formulas without their rounding.

use std::collections::HashSet;

use plimsoll_model::items;
use plimsoll_model::selectors::{term_matches, tolerates};

use crate::filter::Inquiry;
use crate::host::Load;
use crate::tally::{Rule, Spot, Tallies};
use crate::{Node, Question, Strategy};

const MIB: f64 = (1 << 20) as f64;
/// Images smaller than this aren't worth a detour.
const SMALL_IMAGE: f64 = 23.0 * MIB;
const LARGE_IMAGE: f64 = 1000.0 * MIB;

/// All about a node that is scored against the other nodes that fit. Nodes in one situation gain
/// the same from it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Situation {
    pub appeal: Appeal,
    pub spots: Vec<Spot>,
}

/// The part of a situation that no pod changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Appeal {
    /// Those with the effect PreferNoSchedule that the pod doesn't tolerate.
    taints: i32,
    /// The weights of the preferred node affinities that it matches.
    affinity: i32,
}

impl Appeal {
    pub fn of(question: &Question, node: &Node) -> Self {
        let spec = &question.wishes.spec;
        let taints = node
            .taints
            .iter()
            .filter(|taint| taint.effect == "PreferNoSchedule");
        let own = spec
            .affinity
            .as_ref()
            .and_then(|affinity| affinity.node_affinity.as_ref());
        let terms = own.into_iter().chain(&question.profile.added_affinity);
        let terms = terms.flat_map(|affinity| {
            items(&affinity.preferred_during_scheduling_ignored_during_execution)
        });
        Self {
            taints: taints
                .filter(|taint| !tolerates(items(&spec.tolerations), taint))
                .count() as i32,
            affinity: terms
                .filter(|it| term_matches(&it.preference, &node.name, &node.labels))
                .map(|it| it.weight)
                .sum(),
        }
    }
}

/// An image counts for less the fewer nodes have it, or all replicas would crowd onto the first
/// that pulled it.
pub(crate) fn images(inquiry: &Inquiry, node: &Node) -> f64 {
    let (wanted, cluster) = (&inquiry.question.wishes.images, inquiry.cluster);
    let worth = |image| {
        let (_, size) = node.images[node
            .images
            .binary_search_by_key(image, |(id, _)| *id)
            .ok()?];
        Some(size as f64 * *cluster.images.get(image)? as f64 / cluster.nodes as f64)
    };
    let most = LARGE_IMAGE * wanted.len().max(1) as f64;
    let held = wanted
        .iter()
        .filter_map(worth)
        .sum::<f64>()
        .clamp(SMALL_IMAGE, most);
    inquiry.question.profile.weights.images * 100.0 * (held - SMALL_IMAGE) / (most - SMALL_IMAGE)
}

/// How well the pod suits what the node has left.
pub(crate) fn resources(question: &Question, node: &Node, load: &Load) -> f64 {
    let (profile, footprint) = (&question.profile, &question.footprint);
    let requests = &footprint.demand.requests;
    let requested = |name: &str| load.usage.requests().get(name) as f64 + requests.get(name) as f64;
    // A resource that the node lacks, or an extended one that the pod doesn't ask for, has no say.
    let capacity = |name: &str| {
        let counts =
            ["cpu", "memory", "ephemeral-storage"].contains(&name) || requests.get(name) > 0;
        Some(node.allocatable.get(name) as f64).filter(|capacity| counts && *capacity > 0.0)
    };
    let (mut fit, mut weights) = (0.0, 0.0);
    for (name, weight) in &profile.scored {
        let Some(capacity) = capacity(name) else {
            continue;
        };
        let used = match ["cpu", "memory"].iter().position(|weighed| weighed == name) {
            Some(index) => load.weight[index] as f64 + footprint.weight[index] as f64,
            None => requested(name),
        };
        let score = match profile.strategy {
            Strategy::LeastAllocated => spare(used / capacity),
            Strategy::MostAllocated => (used / capacity).min(1.0),
        };
        fit += score * *weight as f64;
        weights += *weight as f64;
    }
    let mut total = profile.weights.fit * fit / f64::max(weights, 1.0);
    if profile.balanced.iter().any(|name| requests.get(name) > 0) {
        let shares = profile
            .balanced
            .iter()
            .filter_map(|name| Some((requested(name) / capacity(name)?).min(1.0)));
        total += profile.weights.balance * (1.0 - deviation(shares));
    }
    100.0 * total
}

/// The share that is left, but bent at nine tenths so that it nears zero and never gets there. Pods
/// without requests can fill a node many times over by their assumed sizes, and a fuller node must
/// still score lower.
fn spare(used: f64) -> f64 {
    if used <= 0.9 {
        1.0 - used
    } else {
        0.01 / (used - 0.8)
    }
}

fn deviation(values: impl Iterator<Item = f64>) -> f64 {
    let (count, sum, squares) = values.fold((0.0, 0.0, 0.0), |(count, sum, squares), value| {
        (count + 1.0, sum + value, squares + value * value)
    });
    if count < 2.0 {
        0.0
    } else {
        f64::max(squares / count - (sum / count) * (sum / count), 0.0).sqrt()
    }
}

/// The score of each situation, given with its number of nodes, among all that fit.
pub(crate) fn situations(
    question: &Question,
    tallies: &Tallies,
    all: &[(&Situation, usize)],
) -> Vec<f64> {
    let weights = &question.profile.weights;
    let taints: Vec<_> = all
        .iter()
        .map(|(it, _)| f64::from(it.appeal.taints))
        .collect();
    let affinity: Vec<_> = all
        .iter()
        .map(|(it, _)| f64::from(it.appeal.affinity))
        .collect();
    let liking = |(situation, _): &(&Situation, usize)| {
        let counts = tallies
            .all
            .iter()
            .zip(&situation.spots)
            .filter(|(tally, _)| tally.rule == Rule::Preference);
        counts
            .filter_map(|(tally, spot)| tally.at(*spot))
            .sum::<i64>() as f64
    };
    let liking: Vec<_> = all.iter().map(liking).collect();
    let crowding = crowding(question, tallies, all);
    let (taints_range, affinity_range, liking_range) =
        (range(&taints), range(&affinity), range(&liking));
    let (least, most) = range(crowding.iter().flatten());
    let share = |part: f64, whole: f64| if whole > 0.0 { part / whole } else { 0.0 };
    let score = |index: usize| {
        weights.taints * (1.0 - share(taints[index], taints_range.1))
            + weights.node_affinity * share(affinity[index], affinity_range.1)
            + weights.pod_affinity
                * share(
                    liking[index] - liking_range.0,
                    liking_range.1 - liking_range.0,
                )
            + weights.spread
                * crowding[index].map_or(0.0, |crowding| 1.0 - share(crowding - least, most))
    };
    (0..all.len()).map(|index| 100.0 * score(index)).collect()
}

/// How many of the pod's kind each situation has, by its soft spreads. `None` where a label is
/// missing.
fn crowding(
    question: &Question,
    tallies: &Tallies,
    all: &[(&Situation, usize)],
) -> Vec<Option<f64>> {
    let soft = tallies
        .all
        .iter()
        .enumerate()
        .filter_map(|(column, tally)| match tally.rule {
            Rule::Spread(index) if !question.spreads[index].hard => {
                Some((column, tally, &question.spreads[index]))
            }
            _ => None,
        });
    let labelled = |it: &Situation| {
        soft.clone()
            .all(|(at, _, spread)| spread.lenient || it.spots[at] != Spot::Unlabelled)
    };
    let mut sums: Vec<_> = all
        .iter()
        .map(|(situation, _)| labelled(situation).then_some(0.0))
        .collect();
    for (column, tally, spread) in soft.clone() {
        let (mut alone, mut shared) = (0, HashSet::new());
        for (situation, nodes) in all.iter().filter(|(situation, _)| labelled(situation)) {
            match situation.spots[column] {
                Spot::Alone(_) => alone += nodes,
                spot => drop(shared.insert(spot)),
            }
        }
        // A pod weighs more where there are many domains, since each then holds few.
        let weight = ((alone + shared.len() + 2) as f64).ln();
        for (sum, (situation, _)) in sums.iter_mut().zip(all) {
            if let (Some(sum), Some(count)) = (sum, tally.at(situation.spots[column])) {
                *sum += count as f64 * weight + (spread.max_skew - 1) as f64;
            }
        }
    }
    sums
}

fn range<'a>(values: impl IntoIterator<Item = &'a f64>) -> (f64, f64) {
    values
        .into_iter()
        .fold((f64::MAX, f64::MIN), |(least, most), value| {
            (least.min(*value), most.max(*value))
        })
}
