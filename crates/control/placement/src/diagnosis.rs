//! Explains why a pod fits on no node, and which kinds of change could help it.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use crate::cache::SchedulerCache;
use crate::equivalence::EquivalenceClass;
use crate::filter::{CycleState, FilterReason, PreFilterError, TopologyCounts, are_resolvable};
use crate::hints::QueueingHints;
use crate::objects::Node;

/// The result of running every filter on every node. It prints as kube-scheduler's message:
/// "0/500 nodes are available: 497 Insufficient cpu, ...".
pub struct Diagnosis<'a> {
    class: &'a EquivalenceClass,
    node_count: usize,
    /// The result for each node, or one error that holds for all nodes.
    pub results: Result<Vec<NodeResult<'a>>, PreFilterError>,
}

/// What the filters say of one node.
pub struct NodeResult<'a> {
    pub node: &'a Node,
    /// There are none if the pod fits.
    pub reasons: Vec<FilterReason>,
}

impl<'a> Diagnosis<'a> {
    pub fn new(cache: &'a SchedulerCache, class: &'a EquivalenceClass) -> Self {
        let results = CycleState::new(cache, class).map(|cycle| {
            let counts = TopologyCounts::new(&cycle);
            let filter = |(index, node)| NodeResult {
                node,
                reasons: cycle.filter(index, node, &counts),
            };
            cache.nodes().map(filter).collect()
        });
        Self {
            class,
            node_count: cache.node_count,
            results,
        }
    }

    pub fn has_nodes(&self) -> bool {
        self.node_count > 0
    }

    /// The kinds of change after which the pod is worth trying again.
    pub fn hints(&self) -> QueueingHints {
        let requirements = &self.class.requirements;
        let mut hints = QueueingHints::NONE;
        if !requirements.claims.is_empty() {
            hints.insert(QueueingHints::STORAGE_CHANGED);
        }
        let Ok(results) = &self.results else {
            if !self.has_nodes() {
                hints.insert(QueueingHints::NODE_CHANGED);
            }
            return hints;
        };
        hints.insert(QueueingHints::NODE_CHANGED);
        let depends_on_pods = results.iter().any(|result| {
            are_resolvable(&result.reasons) || result.reasons.contains(&FilterReason::PodAffinity)
        });
        if depends_on_pods {
            hints.insert(QueueingHints::POD_REMOVED);
            // A new pod can satisfy an affinity, or raise a spread constraint's global minimum.
            let has_hard_spread = self.class.spreads.iter().any(|spread| spread.is_hard);
            if !requirements.required_affinity.is_empty() || has_hard_spread {
                hints.insert(QueueingHints::POD_ADDED);
            }
        }
        hints
    }

    /// The node that comes closest to fitting. Nodes that are only full come first, ordered by the
    /// share of the pod's requests that they lack. Then come those that are too small, and then
    /// those that are tainted or not selected.
    pub fn nearest_miss(&self) -> Option<&NodeResult<'a>> {
        let distance = |result: &NodeResult| -> f64 {
            result.reasons.iter().map(|it| self.distance(it)).sum()
        };
        self.results.as_ref().ok()?.iter().min_by(|a, b| {
            let by_distance = distance(a).total_cmp(&distance(b));
            by_distance.then_with(|| a.node.name.cmp(&b.node.name))
        })
    }

    fn distance(&self, reason: &FilterReason) -> f64 {
        // Each is well beyond what a node's reasons of the kinds before it add up to.
        const OTHER: f64 = 1.0;
        const TOO_SMALL: f64 = 10.0;
        const TAINTED: f64 = 100.0;
        const NOT_SELECTED: f64 = 1000.0;
        match reason {
            FilterReason::Insufficient {
                resource,
                shortfall,
                even_if_empty,
            } => {
                let requested = self.class.requirements.demand.requests.get(resource);
                let share = *shortfall as f64 / requested.max(1) as f64;
                share / (1.0 + share) + if *even_if_empty { TOO_SMALL } else { 0.0 }
            }
            FilterReason::NodeUnschedulable | FilterReason::UntoleratedTaint => TAINTED,
            FilterReason::NodeNotNamed
            | FilterReason::NodeAffinity
            | FilterReason::AddedAffinity => NOT_SELECTED,
            _ => OTHER,
        }
    }
}

impl fmt::Display for Diagnosis<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.results {
            _ if !self.has_nodes() => out.write_str("no nodes available to schedule pods"),
            Err(error) => write!(out, "0/{} nodes are available: {error}.", self.node_count),
            Ok(results) => {
                let reasons = results.iter().flat_map(|result| &result.reasons);
                out.write_str(&summarise(self.node_count, reasons))
            }
        }
    }
}

/// Writes "0/N nodes are available: ", and then each distinct reason with its count.
pub(crate) fn summarise(
    node_count: usize,
    reasons: impl IntoIterator<Item = impl fmt::Display>,
) -> String {
    let mut counts = BTreeMap::<String, usize>::new();
    // One buffer serves all reasons, since thousands of nodes give the same few.
    let mut text = String::new();
    for reason in reasons {
        text.clear();
        let _ = write!(text, "{reason}");
        if let Some(count) = counts.get_mut(&text) {
            *count += 1;
        } else {
            counts.insert(text.clone(), 1);
        }
    }
    let mut parts: Vec<_> = counts
        .iter()
        .map(|(text, count)| format!("{count} {text}"))
        .collect();
    parts.sort();
    format!("0/{node_count} nodes are available: {}.", parts.join(", "))
}
