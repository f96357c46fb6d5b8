//! The constraints that reach beyond one node, as counts of pods in each topology domain.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use plimsoll_model::selectors::matches_node;

use crate::census::{self, Move, Role};
use crate::filter::{Inquiry, repelling_taint};
use crate::host::Slot;
use crate::pod::{Footprint, Kin};
use crate::topology::{Domain, Topology};
use crate::{Node, Question, Reason};

/// What a tally counts. A number is an index into the question's spreads or terms.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rule {
    /// Users of a claim that only one pod may have.
    Exclusive,
    Spread(usize),
    /// Pods that match all of the asker's affinity terms.
    Affinity,
    AntiAffinity(usize),
    /// Pods whose anti-affinity matches the asker.
    OthersAntiAffinity,
    /// The weights of preferences, both the asker's and others'.
    Preference,
}

/// What a tally makes of a node. Nodes that are alone in their domains go by their counts, so that
/// thousands of them look alike. The others go by their domain, so that a pod's arrival changes no
/// node's spot but its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Spot {
    Unlabelled,
    Alone(i64),
    Among(Domain),
}

pub(crate) struct Tally {
    pub rule: Rule,
    /// For preferences: the indexes of those of the asker's own that have this topology.
    preferences: Vec<usize>,
    topology: Rc<Topology>,
    counts: Vec<i64>,
    total: i64,
    /// For a spread: whether the pods on each host count.
    eligible: Option<Vec<bool>>,
    /// For a hard spread: how many eligible domains have each count.
    levels: BTreeMap<i64, usize>,
    domains: usize,
    /// For a hard spread: the nominees. They fill their domains, but may never come, so they raise
    /// no level.
    nominees: HashMap<Domain, i64>,
}

impl Tally {
    fn new(inquiry: &Inquiry, rule: Rule, key: &str) -> Self {
        let topology = inquiry.cluster.topology(key);
        let (counts, levels) = (vec![0; topology.sizes.len()], BTreeMap::new());
        Self {
            rule,
            preferences: Vec::new(),
            topology,
            counts,
            total: 0,
            eligible: None,
            levels,
            domains: 0,
            nominees: HashMap::new(),
        }
    }

    /// `labelled` says which hosts have the labels of all spreads that are as hard, or as soft, as
    /// this one.
    fn of_spread(inquiry: &Inquiry, index: usize, labelled: &[bool]) -> Self {
        let Question {
            spreads, wishes, ..
        } = inquiry.question;
        let spread = &spreads[index];
        let mut tally = Self::new(inquiry, Rule::Spread(index), &spread.topology);
        let counts = |node: &Node, is_labelled: bool| {
            (spread.lenient || is_labelled)
                && (!spread.honours_affinity
                    || matches_node(&wishes.spec, &node.name, &node.labels))
                && (!spread.honours_taints || repelling_taint(wishes, node).is_none())
        };
        let hosts = inquiry.cluster.hosts.iter().zip(labelled);
        let eligible: Vec<_> = hosts
            .map(|(host, is_labelled)| {
                host.node
                    .as_ref()
                    .is_some_and(|node| counts(node, *is_labelled))
            })
            .collect();
        if spread.hard {
            let mut seen = vec![false; tally.counts.len()];
            let domains = (0..eligible.len())
                .filter(|slot| eligible[*slot])
                .filter_map(|slot| tally.topology.domain(slot));
            tally.domains = domains
                .filter(|domain| !std::mem::replace(&mut seen[*domain], true))
                .count();
            tally.levels.insert(0, tally.domains);
        }
        Self {
            eligible: Some(eligible),
            ..tally
        }
    }

    fn add(&mut self, slot: Slot, amount: i64) {
        let Some(domain) = self.topology.domain(slot) else {
            return;
        };
        if amount == 0
            || self
                .eligible
                .as_ref()
                .is_some_and(|eligible| !eligible[slot])
        {
            return;
        }
        let count = &mut self.counts[domain];
        if let Some(peers) = self.levels.get_mut(count) {
            *peers -= 1;
            if *peers == 0 {
                self.levels.remove(count);
            }
            *self.levels.entry(*count + amount).or_default() += 1;
        }
        *count += amount;
        self.total += amount;
    }

    fn add_nominee(&mut self, slot: Slot, amount: i64) {
        let counts = !self.levels.is_empty()
            && self
                .eligible
                .as_ref()
                .is_some_and(|it| it.get(slot) == Some(&true));
        if let Some(domain) = self.topology.domain(slot).filter(|_| counts) {
            census::add(&mut self.nominees, domain, amount);
        }
    }

    fn within(&self, domain: Domain) -> i64 {
        self.counts[domain] + self.nominees.get(&domain).unwrap_or(&0)
    }

    fn spot(&self, slot: Slot) -> Spot {
        match self.topology.domain(slot) {
            None => Spot::Unlabelled,
            Some(domain) if self.topology.sizes[domain] == 1 => Spot::Alone(self.within(domain)),
            Some(domain) => Spot::Among(domain),
        }
    }

    pub fn at(&self, spot: Spot) -> Option<i64> {
        match spot {
            Spot::Unlabelled => None,
            Spot::Alone(count) => Some(count),
            Spot::Among(domain) => Some(self.within(domain)),
        }
    }

    /// How much a pod counts by the asker's own rules. A nominee may never come, so it only ever
    /// keeps the asker away.
    fn weigh(&self, inquiry: &Inquiry, kin: &Kin, matches_affinity: bool) -> i64 {
        let (
            Question {
                footprint,
                spreads,
                kin: own,
                ..
            },
            catalog,
        ) = (inquiry.question, &inquiry.cluster.catalog);
        match self.rule {
            Rule::Spread(index) => {
                let selector = &spreads[index].selector;
                (kin.namespace == own.namespace
                    && !selector.is_empty()
                    && selector.matches(&kin.labels))
                .into()
            }
            Rule::Affinity => matches_affinity.into(),
            Rule::AntiAffinity(index) => {
                footprint.anti_affinity[index].matches(kin, catalog).into()
            }
            Rule::Preference => {
                let terms = self
                    .preferences
                    .iter()
                    .map(|index| &footprint.preferences[*index]);
                terms
                    .filter(|term| term.matches(kin, catalog))
                    .map(|term| term.weight)
                    .sum()
            }
            Rule::Exclusive | Rule::OthersAntiAffinity => 0,
        }
    }
}

impl Rule {
    fn counts(self, role: Role) -> bool {
        match self {
            Self::Spread(_) => role == Role::Resident,
            Self::Affinity | Self::Preference => role != Role::Nominee,
            Self::Exclusive | Self::AntiAffinity(_) | Self::OthersAntiAffinity => true,
        }
    }
}

pub(crate) struct Tallies {
    pub all: Vec<Tally>,
    /// Where in `all` the tally of a rule and a topology key is.
    places: BTreeMap<Rule, BTreeMap<String, usize>>,
    /// The first of a group of pods that must be near each other may go anywhere.
    matches_own_affinity: bool,
}

impl Tallies {
    pub fn new(inquiry: &Inquiry) -> Self {
        let (question, cluster) = (inquiry.question, inquiry.cluster);
        let (footprint, census, catalog) = (&question.footprint, &cluster.census, &cluster.catalog);
        let matches_own_affinity = matches_affinity(inquiry, &question.kin);
        let mut this = Self {
            all: Vec::new(),
            places: BTreeMap::new(),
            matches_own_affinity,
        };
        let exclusive = inquiry.needs.is_exclusive();
        if exclusive {
            this.find(inquiry, Rule::Exclusive, "");
        }
        if !question.spreads.is_empty() {
            let (hard, soft) = (
                labelled_hosts(inquiry, true),
                labelled_hosts(inquiry, false),
            );
            for (index, spread) in question.spreads.iter().enumerate() {
                this.all.push(Tally::of_spread(
                    inquiry,
                    index,
                    if spread.hard { &hard } else { &soft },
                ));
            }
        }
        for term in &footprint.affinity {
            this.find(inquiry, Rule::Affinity, &term.topology);
        }
        for (index, term) in footprint.anti_affinity.iter().enumerate() {
            this.find(inquiry, Rule::AntiAffinity(index), &term.topology);
        }
        for (index, term) in footprint.preferences.iter().enumerate() {
            this.find(inquiry, Rule::Preference, &term.topology)
                .preferences
                .push(index);
        }

        let has_rules = !this.all.is_empty();
        let in_view = |namespace: &str| {
            *namespace == question.kin.namespace
                || footprint
                    .terms()
                    .any(|term| term.covers(namespace, catalog))
        };
        let namespaces = census
            .kins
            .iter()
            .take_while(|_| has_rules)
            .filter(|(namespace, _)| in_view(namespace));
        for (kin, places) in namespaces.flat_map(|(_, kins)| kins) {
            let matches_affinity = matches_affinity(inquiry, kin);
            for tally in &mut this.all {
                let (weight, rule) = (tally.weigh(inquiry, kin, matches_affinity), tally.rule);
                for ((slot, _), count) in places
                    .iter()
                    .take_while(|_| weight != 0)
                    .filter(|((_, role), _)| rule.counts(*role))
                {
                    tally.add(*slot, weight * count);
                }
            }
        }
        let users = census.with_claims.iter().take_while(|_| exclusive);
        for (other, places) in census
            .with_terms
            .iter()
            .chain(users.filter(|(it, _)| it.terms().next().is_none()))
        {
            for (rule, key, weight) in reactions(inquiry, other) {
                for ((slot, _), count) in places
                    .iter()
                    .filter(|((slot, _), _)| is_in_topology(inquiry, *slot, key))
                {
                    this.find(inquiry, rule, key).add(*slot, weight * count);
                }
            }
        }
        for (slot, pod) in cluster.nominated.values() {
            this.count(
                inquiry,
                &Move {
                    pod: pod.clone(),
                    slot: *slot,
                    role: Role::Nominee,
                    count: 1,
                },
            );
        }
        this
    }

    /// This may add a tally at the end.
    pub fn count(&mut self, inquiry: &Inquiry, step: &Move) {
        if step.role == Role::Nominee && !inquiry.question.yields_to(&step.pod) {
            return;
        }
        let matches_affinity = matches_affinity(inquiry, &step.pod.kin);
        for tally in &mut self.all {
            let amount = tally.weigh(inquiry, &step.pod.kin, matches_affinity) * step.count;
            if tally.rule.counts(step.role) {
                tally.add(step.slot, amount);
            } else if step.role == Role::Nominee {
                tally.add_nominee(step.slot, amount);
            }
        }
        for (rule, key, weight) in
            reactions(inquiry, &step.pod.footprint).filter(|(rule, ..)| rule.counts(step.role))
        {
            if is_in_topology(inquiry, step.slot, key) {
                self.find(inquiry, rule, key)
                    .add(step.slot, weight * step.count);
            }
        }
    }

    fn find(&mut self, inquiry: &Inquiry, rule: Rule, key: &str) -> &mut Tally {
        let places = self.places.entry(rule).or_default();
        let index = places.get(key).copied().unwrap_or_else(|| {
            places.insert(key.into(), self.all.len());
            self.all.push(Tally::new(inquiry, rule, key));
            self.all.len() - 1
        });
        &mut self.all[index]
    }

    pub fn spots(&self, slot: Slot) -> impl Iterator<Item = Spot> {
        self.all.iter().map(move |tally| tally.spot(slot))
    }

    pub fn objection(
        &self,
        question: &Question,
        spots: impl Iterator<Item = Spot>,
    ) -> Option<Reason> {
        let is_first = || {
            self.matches_own_affinity
                && self
                    .all
                    .iter()
                    .all(|tally| tally.rule != Rule::Affinity || tally.total == 0)
        };
        self.all
            .iter()
            .zip(spots)
            .find_map(|(tally, spot)| match (tally.rule, tally.at(spot)) {
                (Rule::Spread(index), _) if !question.spreads[index].hard => None,
                (Rule::Spread(_), None) => Some(Reason::SpreadLabel),
                (Rule::Spread(index), Some(count)) => {
                    let spread = &question.spreads[index];
                    let least = tally
                        .levels
                        .keys()
                        .next()
                        .filter(|_| tally.domains >= spread.min_domains);
                    (count + i64::from(spread.counts_itself) - least.unwrap_or(&0)
                        > spread.max_skew)
                        .then_some(Reason::Spread)
                }
                (Rule::Affinity, None) => Some(Reason::PodAffinity),
                (Rule::Affinity, Some(0)) if !is_first() => Some(Reason::PodAffinity),
                (Rule::Exclusive, Some(1..)) => Some(Reason::ClaimInUse),
                (Rule::AntiAffinity(_), Some(1..)) => Some(Reason::AntiAffinity),
                (Rule::OthersAntiAffinity, Some(1..)) => Some(Reason::OthersAntiAffinity),
                _ => None,
            })
    }
}

/// Whether such a pod is one that the asker must be near.
fn matches_affinity(inquiry: &Inquiry, kin: &Kin) -> bool {
    inquiry
        .question
        .footprint
        .affinity
        .iter()
        .all(|term| term.matches(kin, &inquiry.cluster.catalog))
}

/// For each host, whether it has the labels of all the asker's hard spreads, or of all its soft
/// ones.
fn labelled_hosts(inquiry: &Inquiry, hard: bool) -> Vec<bool> {
    let spreads = inquiry
        .question
        .spreads
        .iter()
        .filter(|spread| spread.hard == hard);
    let has_all = |node: &Node| {
        spreads
            .clone()
            .all(|spread| node.labels.contains_key(&spread.topology))
    };
    inquiry
        .cluster
        .hosts
        .iter()
        .map(|host| host.node.as_ref().is_some_and(has_all))
        .collect()
}

/// A pod's term has no effect unless its own node has the label, and then it must cost other pods
/// no tally.
fn is_in_topology(inquiry: &Inquiry, slot: Slot, key: &str) -> bool {
    let node = inquiry
        .cluster
        .hosts
        .get(slot)
        .and_then(|host| host.node.as_ref());
    key.is_empty() || node.is_some_and(|node| node.labels.contains_key(key))
}

/// What another pod's rules make of the asker: each with the tally that it goes to, and its weight.
fn reactions<'a>(
    inquiry: &'a Inquiry,
    other: &'a Footprint,
) -> impl Iterator<Item = (Rule, &'a str, i64)> {
    let Question {
        profile,
        footprint,
        kin,
        ..
    } = inquiry.question;
    let heeded = !profile.ignore_others_preferences || !footprint.preferences.is_empty();
    let liking = (other
        .affinity
        .iter()
        .map(|term| (term, profile.hard_affinity_weight)))
    .chain(other.preferences.iter().map(|term| (term, term.weight)))
    .filter(move |_| heeded);
    (other
        .anti_affinity
        .iter()
        .map(|term| (Rule::OthersAntiAffinity, term, 1)))
    .chain(liking.map(|(term, weight)| (Rule::Preference, term, weight)))
    .filter(|(_, term, _)| term.matches(kin, &inquiry.cluster.catalog))
    .map(|(rule, term, weight)| (rule, term.topology.as_str(), weight))
    .chain(
        inquiry
            .needs
            .excludes(other)
            .then_some((Rule::Exclusive, "", 1)),
    )
}
