//! The rules that reach beyond one node: topology spread, inter-pod affinity and anti-affinity, and
//! `ReadWriteOncePod` claims. Each becomes a count of pods in every topology domain.

use std::collections::BTreeMap;

use super::domain_counts::{DomainCounts, NodeDomain, Rule};
use super::{CycleState, FilterReason};
use crate::cache::{NodeIndex, PodChange, Presence, WHOLE_CLUSTER};
use crate::equivalence::EquivalenceClass;
use crate::objects::{AffinityTerm, Node, PodMeta, PodRequirements};

/// All [`DomainCounts`] for one equivalence class. "The new pod" is a pod of that class.
pub(crate) struct TopologyCounts {
    /// In the order in which kube-scheduler checks them.
    pub all: Vec<DomainCounts>,
    /// The position in `all` of each rule and topology key. Spread constraints aren't listed.
    positions: BTreeMap<Rule, BTreeMap<String, usize>>,
    /// Whether the new pod matches its own required affinity.
    matches_own_affinity: bool,
}

/// What an existing pod's own rule adds to a count, because it matches the new pod.
struct Contribution<'a> {
    rule: Rule,
    topology_key: &'a str,
    weight: i64,
}

impl TopologyCounts {
    /// Counts all pods in the cache.
    pub fn new(cycle: &CycleState) -> Self {
        let mut this = Self {
            all: Vec::new(),
            positions: BTreeMap::new(),
            matches_own_affinity: matches_affinity(cycle, &cycle.class.meta),
        };
        this.add_own_rules(cycle);
        if !this.all.is_empty() {
            this.count_by_own_rules(cycle);
        }
        this.count_by_existing_pods_rules(cycle);
        for nominated in cycle.cache.nominated.values() {
            this.apply(
                cycle,
                &PodChange::nominated(&nominated.pod, nominated.node, 1),
            );
        }
        this
    }

    /// Adds an empty count for each of the new pod's rules.
    fn add_own_rules(&mut self, cycle: &CycleState) {
        if cycle.claims.has_read_write_once_pod() {
            self.get_or_add(cycle, Rule::ReadWriteOncePod, WHOLE_CLUSTER);
        }
        if !cycle.class.spreads.is_empty() {
            let with_hard_labels = nodes_with_spread_labels(cycle, true);
            let with_soft_labels = nodes_with_spread_labels(cycle, false);
            for (index, spread) in cycle.class.spreads.iter().enumerate() {
                let labelled = if spread.is_hard {
                    &with_hard_labels
                } else {
                    &with_soft_labels
                };
                self.all
                    .push(DomainCounts::for_spread(cycle, index, labelled));
            }
        }
        let requirements = &cycle.class.requirements;
        for term in &requirements.required_affinity {
            self.get_or_add(cycle, Rule::Affinity, &term.topology_key);
        }
        for (index, term) in requirements.required_anti_affinity.iter().enumerate() {
            self.get_or_add(cycle, Rule::AntiAffinity(index), &term.topology_key);
        }
        for (index, term) in requirements.preferred_terms.iter().enumerate() {
            let counts = self.get_or_add(cycle, Rule::Preference, &term.topology_key);
            counts.preferred_terms.push(index);
        }
    }

    /// Counts the existing pods that the new pod's rules match.
    fn count_by_own_rules(&mut self, cycle: &CycleState) {
        let can_match = |namespace: &str| {
            let mut terms = cycle.class.requirements.terms();
            *namespace == cycle.class.meta.namespace
                || terms.any(|term| term.matches_namespace(namespace, &cycle.cache.listers))
        };
        let namespaces = cycle.cache.pod_index.by_namespace.iter();
        let namespaces = namespaces.filter(|(namespace, _)| can_match(namespace));
        for (meta, pods_by_node) in namespaces.flat_map(|(_, pods)| pods) {
            let matches_affinity = matches_affinity(cycle, meta);
            for counts in &mut self.all {
                let weight = counts.weight_of(cycle, meta, matches_affinity);
                if weight == 0 {
                    continue;
                }
                for (&(node, presence), pods) in pods_by_node {
                    if counts.rule.applies_to(presence) {
                        counts.add(node, weight * pods);
                    }
                }
            }
        }
    }

    /// Counts the existing pods whose own rules or claims concern the new pod.
    fn count_by_existing_pods_rules(&mut self, cycle: &CycleState) {
        let index = &cycle.cache.pod_index;
        let claims_matter = cycle.claims.has_read_write_once_pod();
        let with_claims = index.with_claims.iter().take_while(|_| claims_matter);
        let only_with_claims = with_claims.filter(|(other, _)| !other.has_terms());
        for (other, pods_by_node) in index.with_terms.iter().chain(only_with_claims) {
            for contribution in contributions(cycle, other) {
                for (&(node, _), pods) in pods_by_node {
                    self.add_contribution(cycle, &contribution, node, *pods);
                }
            }
        }
    }

    /// Updates the counts for a pod that was added or removed. This may append to `all`, if that
    /// pod has a rule with a new topology key.
    pub fn apply(&mut self, cycle: &CycleState, change: &PodChange) {
        let is_nominated = change.presence == Presence::Nominated;
        if is_nominated && !cycle.class.yields_to(&change.pod) {
            return;
        }
        let matches_affinity = matches_affinity(cycle, &change.pod.meta);
        for counts in &mut self.all {
            let amount = counts.weight_of(cycle, &change.pod.meta, matches_affinity) * change.delta;
            if counts.rule.applies_to(change.presence) {
                counts.add(change.node, amount);
            } else if is_nominated {
                counts.add_nominated(change.node, amount);
            }
        }
        for contribution in contributions(cycle, &change.pod.requirements) {
            if contribution.rule.applies_to(change.presence) {
                self.add_contribution(cycle, &contribution, change.node, change.delta);
            }
        }
    }

    fn add_contribution(
        &mut self,
        cycle: &CycleState,
        contribution: &Contribution,
        node: NodeIndex,
        pods: i64,
    ) {
        // A term has no effect unless its pod's node has the label. Checking that first keeps a pod
        // with thousands of made-up keys from costing every other pod a count for each.
        let key = contribution.topology_key;
        let info = cycle.cache.node_infos.get(node);
        let labels = info.and_then(|info| Some(&info.node.as_ref()?.labels));
        if key == WHOLE_CLUSTER || labels.is_some_and(|labels| labels.contains_key(key)) {
            let counts = self.get_or_add(cycle, contribution.rule, key);
            counts.add(node, contribution.weight * pods);
        }
    }

    fn get_or_add(&mut self, cycle: &CycleState, rule: Rule, key: &str) -> &mut DomainCounts {
        let positions = self.positions.entry(rule).or_default();
        let position = positions.get(key).copied().unwrap_or_else(|| {
            positions.insert(key.into(), self.all.len());
            self.all.push(DomainCounts::new(cycle, rule, key));
            self.all.len() - 1
        });
        &mut self.all[position]
    }

    /// The node's domain for each entry of `all`.
    pub fn domains_of(&self, node: NodeIndex) -> impl Iterator<Item = NodeDomain> {
        self.all.iter().map(move |counts| counts.domain_of(node))
    }

    /// The first rule that keeps the new pod off a node with these [`Self::domains_of`].
    pub fn check(
        &self,
        class: &EquivalenceClass,
        domains: impl Iterator<Item = NodeDomain>,
    ) -> Option<FilterReason> {
        self.all.iter().zip(domains).find_map(|(counts, domain)| {
            match (counts.rule, counts.count_in(domain)) {
                (Rule::Spread(index), _) if !class.spreads[index].is_hard => None,
                (Rule::Spread(_), None) => Some(FilterReason::SpreadLabelMissing),
                (Rule::Spread(index), Some(count)) => counts
                    .exceeds_max_skew(&class.spreads[index], count)
                    .then_some(FilterReason::TopologySpread),
                (Rule::Affinity, None) => Some(FilterReason::PodAffinity),
                (Rule::Affinity, Some(0)) if !self.is_first_of_its_group() => {
                    Some(FilterReason::PodAffinity)
                }
                (Rule::ReadWriteOncePod, Some(1..)) => Some(FilterReason::ReadWriteOncePodConflict),
                (Rule::AntiAffinity(_), Some(1..)) => Some(FilterReason::PodAntiAffinity),
                (Rule::ExistingPodsAntiAffinity, Some(1..)) => {
                    Some(FilterReason::ExistingPodsAntiAffinity)
                }
                _ => None,
            }
        })
    }

    /// Of a group of pods that must all be near each other, the first may go anywhere.
    fn is_first_of_its_group(&self) -> bool {
        let mut affinity_counts = self.all.iter().filter(|it| it.rule == Rule::Affinity);
        self.matches_own_affinity && affinity_counts.all(|counts| counts.total == 0)
    }
}

/// Whether a pod matches all of the new pod's required affinity terms.
fn matches_affinity(cycle: &CycleState, pod: &PodMeta) -> bool {
    let mut terms = cycle.class.requirements.required_affinity.iter();
    terms.all(|term| term.matches(pod, &cycle.cache.listers))
}

/// For each node, whether it has the labels of all the new pod's hard spread constraints, or of all
/// its soft ones.
fn nodes_with_spread_labels(cycle: &CycleState, is_hard: bool) -> Vec<bool> {
    let has_all_labels = |node: &Node| {
        let mut spreads = cycle
            .class
            .spreads
            .iter()
            .filter(|it| it.is_hard == is_hard);
        spreads.all(|spread| node.labels.contains_key(&spread.topology_key))
    };
    let infos = cycle.cache.node_infos.iter();
    infos
        .map(|info| info.node.as_ref().is_some_and(has_all_labels))
        .collect()
}

/// What an existing pod's rules and claims add to the new pod's counts.
fn contributions<'a>(
    cycle: &'a CycleState,
    existing: &'a PodRequirements,
) -> impl Iterator<Item = Contribution<'a>> {
    let class = cycle.class;
    let if_matching = move |rule, term: &'a AffinityTerm, weight| {
        term.matches(&class.meta, &cycle.cache.listers)
            .then_some(Contribution {
                rule,
                topology_key: &term.topology_key,
                weight,
            })
    };
    let anti_affinity = existing
        .required_anti_affinity
        .iter()
        .filter_map(move |term| if_matching(Rule::ExistingPodsAntiAffinity, term, 1));

    let preferences_count = !class.profile.ignore_preferred_terms_of_existing_pods
        || !class.requirements.preferred_terms.is_empty();
    let hard_weight = class.profile.hard_pod_affinity_weight;
    let required = existing
        .required_affinity
        .iter()
        .map(move |term| (term, hard_weight));
    let preferred = existing
        .preferred_terms
        .iter()
        .map(|term| (term, term.weight));
    let preferences = required
        .chain(preferred)
        .filter(move |_| preferences_count)
        .filter_map(move |(term, weight)| if_matching(Rule::Preference, term, weight));

    let claim_conflict = cycle
        .claims
        .conflicts_with(existing)
        .then_some(Contribution {
            rule: Rule::ReadWriteOncePod,
            topology_key: WHOLE_CLUSTER,
            weight: 1,
        });
    anti_affinity.chain(preferences).chain(claim_conflict)
}
