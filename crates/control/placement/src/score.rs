//! Scores nodes for a pod, by kube-scheduler's formulas but without their rounding.
//!
//! Image locality and resources are scored for each node by itself. Taints, node affinity, pod
//! affinity and spread are normalised across all feasible nodes, so those are scored for each
//! [`NodeGroup`].

use std::collections::HashSet;

use plimsoll_model::items;
use plimsoll_model::selectors::term_matches;

use crate::cache::PodTotals;
use crate::equivalence::EquivalenceClass;
use crate::filter::{CycleState, NodeDomain, Rule, TopologyCounts};
use crate::objects::{ImageId, Node};
use crate::profile::ScoringStrategy;

const MAX_SCORE: f64 = 100.0;
const MIB: f64 = (1 << 20) as f64;
/// Images that add up to less than this give no score.
const MIN_IMAGE_BYTES: f64 = 23.0 * MIB;
/// This many bytes for each container give the full score.
const MAX_IMAGE_BYTES: f64 = 1000.0 * MIB;

/// The inputs of the normalised scores for a node. Nodes with equal inputs form a group, and get
/// the same normalised scores.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeGroup {
    pub preferences: NodePreferences,
    /// See [`TopologyCounts::domains_of`].
    pub domains: Vec<NodeDomain>,
}

/// A group of feasible nodes, with how many nodes it has.
pub(crate) struct FeasibleGroup<'a> {
    pub group: &'a NodeGroup,
    pub size: usize,
}

/// The raw scores of TaintToleration and NodeAffinity, which other pods don't affect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodePreferences {
    /// How many `PreferNoSchedule` taints the pod doesn't tolerate.
    untolerated_taints: i32,
    /// The sum of the weights of the preferred node affinity terms that match.
    affinity_weight: i32,
}

impl NodePreferences {
    pub fn new(class: &EquivalenceClass, node: &Node) -> Self {
        let constraints = &class.constraints;
        let untolerated = node
            .taints
            .iter()
            .filter(|taint| taint.effect == "PreferNoSchedule" && !constraints.tolerates(taint));
        let own_affinity = constraints
            .spec
            .affinity
            .iter()
            .flat_map(|it| &it.node_affinity);
        let matching_terms = own_affinity
            .chain(&class.profile.added_affinity)
            .flat_map(|it| items(&it.preferred_during_scheduling_ignored_during_execution))
            .filter(|term| term_matches(&term.preference, &node.name, &node.labels));
        Self {
            untolerated_taints: untolerated.count() as i32,
            affinity_weight: matching_terms.map(|term| term.weight).sum(),
        }
    }
}

/// The weighted score of ImageLocality. An image counts for less the fewer nodes have it, or else
/// all replicas would crowd onto the first node that pulled it.
pub(crate) fn image_locality(cycle: &CycleState, node: &Node) -> f64 {
    let images = &cycle.class.constraints.images;
    let scaled_size = |image: &ImageId| {
        let size = node.image_size(*image)? as f64;
        let nodes_with_image = *cycle.cache.image_node_counts.get(image)? as f64;
        Some(size * nodes_with_image / cycle.cache.node_count as f64)
    };
    let max_bytes = MAX_IMAGE_BYTES * images.len().max(1) as f64;
    let bytes: f64 = images.iter().filter_map(scaled_size).sum();
    let above_minimum = bytes.clamp(MIN_IMAGE_BYTES, max_bytes) - MIN_IMAGE_BYTES;
    let weight = cycle.class.profile.weights.image_locality;
    weight * MAX_SCORE * above_minimum / (max_bytes - MIN_IMAGE_BYTES)
}

/// The weighted scores of NodeResourcesFit and NodeResourcesBalancedAllocation, added up.
pub(crate) fn resources(class: &EquivalenceClass, node: &Node, totals: &PodTotals) -> f64 {
    let profile = &class.profile;
    let requests = &class.requirements.demand.requests;
    let requested =
        |name: &str| totals.usage.requests().get(name) as f64 + requests.get(name) as f64;
    // A resource isn't scored if the node lacks it, or if it is extended and the pod has no
    // request.
    let allocatable = |name: &str| {
        let is_scored =
            matches!(name, "cpu" | "memory" | "ephemeral-storage") || requests.get(name) > 0;
        let amount = node.allocatable.get(name) as f64;
        (is_scored && amount > 0.0).then_some(amount)
    };

    let on_node = totals.non_zero_requests;
    let of_pod = class.requirements.non_zero_requests;
    let mut fit_sum = 0.0;
    let mut weight_sum = 0.0;
    for (name, weight) in &profile.scored_resources {
        let Some(allocatable) = allocatable(name) else {
            continue;
        };
        let used = match name.as_str() {
            "cpu" => on_node.cpu as f64 + of_pod.cpu as f64,
            "memory" => on_node.memory as f64 + of_pod.memory as f64,
            _ => requested(name),
        };
        let fit = match profile.scoring_strategy {
            ScoringStrategy::LeastAllocated => least_allocated(used / allocatable),
            ScoringStrategy::MostAllocated => (used / allocatable).min(1.0),
        };
        fit_sum += fit * *weight as f64;
        weight_sum += *weight as f64;
    }
    let mut total = profile.weights.resources_fit * fit_sum / f64::max(weight_sum, 1.0);

    let balanced = &profile.balanced_resources;
    if balanced.iter().any(|name| requests.get(name) > 0) {
        let fraction_used = |name: &String| Some((requested(name) / allocatable(name)?).min(1.0));
        let imbalance = standard_deviation(balanced.iter().filter_map(fraction_used));
        total += profile.weights.balanced_allocation * (1.0 - imbalance);
    }
    MAX_SCORE * total
}

/// The fraction that is left, except that above 90% use it only approaches zero. The default
/// requests of pods without requests can fill a node many times over, and a fuller node must still
/// score lower.
fn least_allocated(fraction_used: f64) -> f64 {
    if fraction_used <= 0.9 {
        1.0 - fraction_used
    } else {
        0.01 / (fraction_used - 0.8)
    }
}

fn standard_deviation(values: impl Iterator<Item = f64>) -> f64 {
    let mut count = 0.0;
    let mut sum = 0.0;
    let mut sum_of_squares = 0.0;
    for value in values {
        count += 1.0;
        sum += value;
        sum_of_squares += value * value;
    }
    if count < 2.0 {
        return 0.0;
    }
    let mean = sum / count;
    f64::max(sum_of_squares / count - mean * mean, 0.0).sqrt()
}

/// For each group, the weighted sum of its normalised scores. `groups` must hold all feasible
/// nodes.
pub(crate) fn normalised(
    class: &EquivalenceClass,
    counts: &TopologyCounts,
    groups: &[FeasibleGroup],
) -> Vec<f64> {
    let taints = |it: &FeasibleGroup| f64::from(it.group.preferences.untolerated_taints);
    let node_affinity = |it: &FeasibleGroup| f64::from(it.group.preferences.affinity_weight);
    let pod_affinity: Vec<_> = groups
        .iter()
        .map(|it| raw_pod_affinity(counts, it.group))
        .collect();
    let spread = raw_spread(class, counts, groups);

    let max_taints = Bounds::of(groups.iter().map(taints)).max;
    let max_node_affinity = Bounds::of(groups.iter().map(node_affinity)).max;
    let pod_affinity_bounds = Bounds::of(pod_affinity.iter().copied());
    let spread_bounds = Bounds::of(spread.iter().flatten().copied());

    let weights = &class.profile.weights;
    let total = |(index, group): (usize, &FeasibleGroup)| {
        let taint_score = 1.0 - fraction(taints(group), max_taints);
        let node_affinity_score = fraction(node_affinity(group), max_node_affinity);
        let pod_affinity_score = fraction(
            pod_affinity[index] - pod_affinity_bounds.min,
            pod_affinity_bounds.max - pod_affinity_bounds.min,
        );
        let spread_score = spread[index].map_or(0.0, |raw| {
            1.0 - fraction(raw - spread_bounds.min, spread_bounds.max)
        });
        let sum = weights.taint_toleration * taint_score
            + weights.node_affinity * node_affinity_score
            + weights.inter_pod_affinity * pod_affinity_score
            + weights.topology_spread * spread_score;
        MAX_SCORE * sum
    };
    groups.iter().enumerate().map(total).collect()
}

/// The raw score of InterPodAffinity: the sum of the preferences' weights in the group's domains.
fn raw_pod_affinity(counts: &TopologyCounts, group: &NodeGroup) -> f64 {
    let all = counts.all.iter().zip(&group.domains);
    all.filter(|(counts, _)| counts.rule == Rule::Preference)
        .filter_map(|(counts, domain)| counts.count_in(*domain))
        .sum::<i64>() as f64
}

/// The raw score of PodTopologySpread for each group, from the soft constraints. Lower is better.
/// It is `None` for a group that lacks a label that those require.
fn raw_spread(
    class: &EquivalenceClass,
    counts: &TopologyCounts,
    groups: &[FeasibleGroup],
) -> Vec<Option<f64>> {
    let positions = counts.all.iter().enumerate();
    let soft_spreads = positions.filter_map(|(position, counts)| match counts.rule {
        Rule::Spread(index) if !class.spreads[index].is_hard => {
            Some((position, &class.spreads[index]))
        }
        _ => None,
    });
    let has_labels = |it: &FeasibleGroup| {
        soft_spreads.clone().all(|(position, spread)| {
            !spread.requires_all_topologies || it.group.domains[position] != NodeDomain::Unlabelled
        })
    };
    let mut scores: Vec<_> = groups
        .iter()
        .map(|it| has_labels(it).then_some(0.0))
        .collect();
    for (position, spread) in soft_spreads.clone() {
        let domains = count_domains(groups.iter().filter(|it| has_labels(it)), position);
        // A pod weighs more where there are many domains, since each then holds few.
        let weight = ((domains + 2) as f64).ln();
        for (score, it) in scores.iter_mut().zip(groups) {
            if let Some(score) = score
                && let Some(count) = counts.all[position].count_in(it.group.domains[position])
            {
                *score += count as f64 * weight + (spread.max_skew - 1) as f64;
            }
        }
    }
    scores
}

/// How many domains these groups cover, in the topology at `position`.
fn count_domains<'a>(
    groups: impl Iterator<Item = &'a FeasibleGroup<'a>>,
    position: usize,
) -> usize {
    let mut single_node_domains = 0;
    let mut other_domains = HashSet::new();
    for it in groups {
        match it.group.domains[position] {
            NodeDomain::Alone(_) => single_node_domains += it.size,
            domain => {
                other_domains.insert(domain);
            }
        }
    }
    single_node_domains + other_domains.len()
}

fn fraction(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

struct Bounds {
    min: f64,
    max: f64,
}

impl Bounds {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut bounds = Self {
            min: f64::MAX,
            max: f64::MIN,
        };
        for value in values {
            bounds.min = bounds.min.min(value);
            bounds.max = bounds.max.max(value);
        }
        bounds
    }
}
