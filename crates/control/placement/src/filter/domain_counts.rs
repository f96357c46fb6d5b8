//! Counts the pods that match one rule of spread or affinity, in each domain of one topology.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use plimsoll_model::selectors::matches_node;

use super::CycleState;
use crate::cache::{Domain, NodeIndex, Presence, Topology, add_count};
use crate::equivalence::SpreadConstraint;
use crate::objects::{Node, PodMeta};

/// Which pods are counted. "The new pod" is the one that is being scheduled.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rule {
    /// The pods that use one of the new pod's `ReadWriteOncePod` claims.
    ReadWriteOncePod,
    /// The pods that match the new pod's spread constraint at this index.
    Spread(usize),
    /// The pods that match all of the new pod's required affinity terms.
    Affinity,
    /// The pods that match the new pod's required anti-affinity term at this index.
    AntiAffinity(usize),
    /// The pods whose required anti-affinity matches the new pod.
    ExistingPodsAntiAffinity,
    /// Not a count but a sum of weights: of the new pod's preferred terms, and of other pods' terms
    /// that match the new pod.
    Preference,
}

impl Rule {
    /// Whether a pod that is on a node in this way counts. A nominated pod may never arrive, so it
    /// can keep the new pod away but can't attract it.
    pub(super) fn applies_to(self, presence: Presence) -> bool {
        match self {
            Self::Spread(_) => presence == Presence::Assigned,
            Self::Affinity | Self::Preference => presence != Presence::Nominated,
            Self::ReadWriteOncePod | Self::AntiAffinity(_) | Self::ExistingPodsAntiAffinity => true,
        }
    }
}

/// All that one [`DomainCounts`] needs to know of a node. Rankings group nodes by these values.
///
/// Adding a pod to a node changes this value for no other node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum NodeDomain {
    /// The node lacks the topology's label.
    Unlabelled,
    /// The node is a domain by itself, with this count. The domain's number is left out so that
    /// thousands of such nodes fall into a few groups.
    Alone(i64),
    /// The node shares this domain with others.
    Shared(Domain),
}

pub(crate) struct DomainCounts {
    pub rule: Rule,
    /// For [`Rule::Preference`], the indexes of the new pod's terms that have this topology key.
    pub(super) preferred_terms: Vec<usize>,
    topology: Rc<Topology>,
    counts: Vec<i64>,
    /// The sum over all domains.
    pub(super) total: i64,
    /// For a spread constraint, whether the pods on each node count.
    eligible_nodes: Option<Vec<bool>>,
    /// For a hard spread constraint, how many eligible domains have each count. The first key is
    /// the global minimum. It is empty for all other rules.
    domains_by_count: BTreeMap<i64, usize>,
    eligible_domains: usize,
    /// For a hard spread constraint, the nominated pods in each domain. They fill their domains,
    /// but they don't raise the global minimum, since they may never arrive.
    nominated: HashMap<Domain, i64>,
}

impl DomainCounts {
    pub(super) fn new(cycle: &CycleState, rule: Rule, topology_key: &str) -> Self {
        let topology = cycle.cache.topology(topology_key);
        Self {
            rule,
            preferred_terms: Vec::new(),
            counts: vec![0; topology.domain_sizes.len()],
            topology,
            total: 0,
            eligible_nodes: None,
            domains_by_count: BTreeMap::new(),
            eligible_domains: 0,
            nominated: HashMap::new(),
        }
    }

    /// `has_all_labels` says for each node whether it has the labels of all the constraints that
    /// are hard, or all that are soft, whichever this one is.
    pub(super) fn for_spread(cycle: &CycleState, index: usize, has_all_labels: &[bool]) -> Self {
        let spread = &cycle.class.spreads[index];
        let constraints = &cycle.class.constraints;
        let is_included = |node: &Node| {
            (!spread.honors_node_affinity
                || matches_node(&constraints.spec, &node.name, &node.labels))
                && (!spread.honors_node_taints || constraints.untolerated_taint(node).is_none())
        };
        let nodes = cycle.cache.node_infos.iter().zip(has_all_labels);
        let eligible_nodes: Vec<_> = nodes
            .map(|(info, has_all_labels)| {
                (*has_all_labels || !spread.requires_all_topologies)
                    && info.node.as_ref().is_some_and(is_included)
            })
            .collect();

        let mut this = Self::new(cycle, Rule::Spread(index), &spread.topology_key);
        if spread.is_hard {
            let mut is_eligible_domain = vec![false; this.counts.len()];
            for node in (0..eligible_nodes.len()).filter(|node| eligible_nodes[*node]) {
                if let Some(domain) = this.topology.domain_of(node) {
                    is_eligible_domain[domain] = true;
                }
            }
            this.eligible_domains = is_eligible_domain.into_iter().filter(|it| *it).count();
            this.domains_by_count.insert(0, this.eligible_domains);
        }
        this.eligible_nodes = Some(eligible_nodes);
        this
    }

    /// Adds `amount` to the count of the node's domain.
    pub(super) fn add(&mut self, node: NodeIndex, amount: i64) {
        let Some(domain) = self.topology.domain_of(node) else {
            return;
        };
        if amount == 0 || self.eligible_nodes.as_ref().is_some_and(|it| !it[node]) {
            return;
        }
        let count = &mut self.counts[domain];
        if let Some(domains) = self.domains_by_count.get_mut(count) {
            *domains -= 1;
            if *domains == 0 {
                self.domains_by_count.remove(count);
            }
            *self.domains_by_count.entry(*count + amount).or_default() += 1;
        }
        *count += amount;
        self.total += amount;
    }

    /// Counts a nominated pod if this is a hard spread constraint.
    pub(super) fn add_nominated(&mut self, node: NodeIndex, amount: i64) {
        let is_hard_spread = !self.domains_by_count.is_empty();
        let is_eligible = self.eligible_nodes.as_ref().and_then(|it| it.get(node)) == Some(&true);
        if is_hard_spread
            && is_eligible
            && let Some(domain) = self.topology.domain_of(node)
        {
            add_count(&mut self.nominated, domain, amount);
        }
    }

    fn count_of(&self, domain: Domain) -> i64 {
        self.counts[domain] + self.nominated.get(&domain).unwrap_or(&0)
    }

    pub(super) fn domain_of(&self, node: NodeIndex) -> NodeDomain {
        match self.topology.domain_of(node) {
            None => NodeDomain::Unlabelled,
            Some(domain) if self.topology.domain_sizes[domain] == 1 => {
                NodeDomain::Alone(self.count_of(domain))
            }
            Some(domain) => NodeDomain::Shared(domain),
        }
    }

    /// The count in a node's domain, or `None` if the node has no domain.
    pub fn count_in(&self, domain: NodeDomain) -> Option<i64> {
        match domain {
            NodeDomain::Unlabelled => None,
            NodeDomain::Alone(count) => Some(count),
            NodeDomain::Shared(domain) => Some(self.count_of(domain)),
        }
    }

    /// Whether the new pod would break a hard spread constraint in a domain that has `count` pods.
    pub(super) fn exceeds_max_skew(&self, spread: &SpreadConstraint, count: i64) -> bool {
        let global_minimum = match self.domains_by_count.first_key_value() {
            Some((minimum, _)) if self.eligible_domains >= spread.min_domains => *minimum,
            _ => 0,
        };
        count + i64::from(spread.matches_self) - global_minimum > spread.max_skew
    }

    /// How much another pod counts by the new pod's own rules. `matches_affinity` says whether it
    /// matches all required affinity terms, which the caller works out once for all topologies.
    pub(super) fn weight_of(
        &self,
        cycle: &CycleState,
        pod: &PodMeta,
        matches_affinity: bool,
    ) -> i64 {
        let class = cycle.class;
        let listers = &cycle.cache.listers;
        match self.rule {
            Rule::Spread(index) => {
                let selector = &class.spreads[index].selector;
                let matches = pod.namespace == class.meta.namespace
                    && !selector.is_empty()
                    && selector.matches(&pod.labels);
                matches.into()
            }
            Rule::Affinity => matches_affinity.into(),
            Rule::AntiAffinity(index) => {
                let term = &class.requirements.required_anti_affinity[index];
                term.matches(pod, listers).into()
            }
            Rule::Preference => self
                .preferred_terms
                .iter()
                .map(|index| &class.requirements.preferred_terms[*index])
                .filter(|term| term.matches(pod, listers))
                .map(|term| term.weight)
                .sum(),
            // These go by the other pod's requirements, and not by its labels.
            Rule::ReadWriteOncePod | Rule::ExistingPodsAntiAffinity => 0,
        }
    }
}
