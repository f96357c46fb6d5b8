//! Keeps the nodes sorted by score for one equivalence class. When pods come or go, only their
//! nodes are filtered and scored again.
//!
//! Part of a node's score depends on that node alone. The rest is normalised across all nodes, so
//! one pod can change it everywhere, but it is the same for all nodes of one [`NodeGroup`]. So each
//! group keeps its nodes sorted by the first part, and a decision compares only the best node of
//! each group.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use crate::cache::NodeIndex;
use crate::filter::{CycleState, TopologyCounts};
use crate::objects::Node;
use crate::score::{self, FeasibleGroup, NodeGroup, NodePreferences};

/// A node's place in the order. The best node sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    score: Reverse<OrderedScore>,
    last_pod_added: u64,
    node: NodeIndex,
}

/// A score, kept as its bits. For floats that aren't negative, the bits sort as the numbers do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct OrderedScore(u64);

impl OrderedScore {
    fn new(score: f64) -> Self {
        // `abs` turns -0.0, which would sort last, into 0.0.
        Self(score.abs().to_bits())
    }

    fn plus(self, more: f64) -> Self {
        Self::new(f64::from_bits(self.0) + more)
    }
}

/// A node that has passed [`CycleState::check_node`].
struct RankedNode {
    preferences: NodePreferences,
    image_score: f64,
    /// Where the node is in [`Ranking::groups`]. It is `None` while the node has no room.
    position: Option<(Rc<NodeGroup>, Rank)>,
}

pub(crate) struct Ranking {
    /// The cache's generation when the ranking was built.
    pub generation: u64,
    /// How far the ranking has read the journal of pod changes.
    pub journal_position: u64,
    counts: TopologyCounts,
    /// The candidates by node index.
    candidates: Vec<Option<RankedNode>>,
    groups: HashMap<Rc<NodeGroup>, BTreeSet<Rank>>,
}

impl Ranking {
    /// Ranks these nodes and no others.
    pub fn new<'a>(cycle: &CycleState, nodes: impl Iterator<Item = (NodeIndex, &'a Node)>) -> Self {
        let cache = cycle.cache;
        let mut this = Self {
            generation: cache.generation,
            journal_position: cache.pod_index.journal_position,
            counts: TopologyCounts::new(cycle),
            candidates: Vec::new(),
            groups: HashMap::new(),
        };
        this.candidates.resize_with(cache.node_infos.len(), || None);
        for (index, node) in nodes.filter(|(_, node)| cycle.check_node(node).is_none()) {
            this.candidates[index] = Some(RankedNode {
                preferences: NodePreferences::new(cycle.class, node),
                image_score: score::image_locality(cycle, node),
                position: None,
            });
            this.rescore(cycle, index);
        }
        this
    }

    /// Applies the pod changes since the last use. Returns `None` if the ranking must be built
    /// again instead.
    pub fn catch_up(mut self, cycle: &CycleState) -> Option<Self> {
        if self.generation != cycle.cache.generation {
            return None;
        }
        let pod_index = &cycle.cache.pod_index;
        let rule_count = self.counts.all.len();
        let mut changed_nodes = Vec::new();
        for change in pod_index.changes_since(self.journal_position)? {
            self.counts.apply(cycle, change);
            changed_nodes.push(change.node);
        }
        // A pod has brought a new rule, so every node's group would change.
        if self.counts.all.len() != rule_count {
            return None;
        }
        changed_nodes.sort_unstable();
        changed_nodes.dedup();
        for index in changed_nodes {
            self.rescore(cycle, index);
        }
        self.journal_position = pod_index.journal_position;
        Some(self)
    }

    /// Takes a node out of its group and, if it has room for the pod, ranks it again.
    fn rescore(&mut self, cycle: &CycleState, index: NodeIndex) {
        let info = &cycle.cache.node_infos[index];
        let (Some(Some(candidate)), Some(node)) = (self.candidates.get_mut(index), &info.node)
        else {
            return;
        };
        if let Some((group, rank)) = candidate.position.take()
            && let Some(ranks) = self.groups.get_mut(&group)
        {
            ranks.remove(&rank);
            if ranks.is_empty() {
                self.groups.remove(&group);
            }
        }
        let totals = cycle.totals_with_nominated(info);
        if !cycle.check_capacity(node, &totals).is_empty() {
            return;
        }
        let score = candidate.image_score + score::resources(cycle.class, node, &info.totals);
        let rank = Rank {
            score: Reverse(OrderedScore::new(score)),
            last_pod_added: info.last_pod_added,
            node: index,
        };
        let entry = self.groups.entry(Rc::new(NodeGroup {
            preferences: candidate.preferences,
            domains: self.counts.domains_of(index).collect(),
        }));
        candidate.position = Some((entry.key().clone(), rank));
        entry.or_default().insert(rank);
    }

    /// The feasible node with the highest total score.
    pub fn best(&self, cycle: &CycleState) -> Option<NodeIndex> {
        let mut feasible = Vec::new();
        let mut best_of_each = Vec::new();
        for (group, ranks) in &self.groups {
            let domains = group.domains.iter().copied();
            if self.counts.check(cycle.class, domains).is_none()
                && let Some(best) = ranks.first()
            {
                let size = ranks.len();
                feasible.push(FeasibleGroup { group, size });
                best_of_each.push(best);
            }
        }
        if let [only] = best_of_each[..] {
            return Some(only.node);
        }
        let group_scores = score::normalised(cycle.class, &self.counts, &feasible);
        let with_group_score = |(rank, group_score): (&Rank, f64)| Rank {
            score: Reverse(rank.score.0.plus(group_score)),
            ..*rank
        };
        let totals = best_of_each
            .into_iter()
            .zip(group_scores)
            .map(with_group_score);
        Some(totals.min()?.node)
    }
}
