//! All that bears on a pod's place. Pods with equal questions get equal answers.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::TopologySpreadConstraint;
use plimsoll_model::selectors::{Labels, Selector};
use plimsoll_model::{Uid, items};

use crate::pod::{Footprint, Kin};
use crate::{Cluster, Pod, Profile, Wishes};
use plimsoll_model::Interned;

/// Topology keys with their `maxSkew`.
const SYSTEM_SPREAD: [(&str, i64); 2] = [
    ("kubernetes.io/hostname", 3),
    ("topology.kubernetes.io/zone", 5),
];

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Question {
    pub(crate) profile: Interned<Profile>,
    pub(crate) footprint: Interned<Footprint>,
    pub(crate) wishes: Interned<Wishes>,
    /// Only the labels that some affinity looks at. The others would set a StatefulSet's pods apart
    /// for nothing.
    pub(crate) kin: Kin,
    pub(crate) spreads: Vec<Spread>,
    /// Only where it matters which pod asks: it is nominated, or must own its claims.
    pub(crate) asker: Option<(Uid, Box<str>)>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Spread {
    pub topology: String,
    /// An empty one counts no pods, as upstream's does.
    pub selector: Selector,
    pub counts_itself: bool,
    pub max_skew: i64,
    pub hard: bool,
    pub min_domains: usize,
    pub honours_affinity: bool,
    pub honours_taints: bool,
    /// Whether a node that lacks the label of another constraint still counts for this one.
    pub lenient: bool,
}

impl Question {
    pub fn new(
        cluster: &Cluster,
        pod: &Pod,
        wishes: &Interned<Wishes>,
        profile: &Interned<Profile>,
    ) -> Self {
        let footprint = pod.footprint.clone();
        let own: BTreeSet<_> = pod.footprint.keys().collect();
        let seen =
            |key: &String| cluster.census.mentioned.contains_key(key) || own.contains(key.as_str());
        let labels = pod.kin.labels.iter().filter(|(key, _)| seen(key));
        let labels = labels
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        let personal = cluster.nominated.contains_key(&pod.uid)
            || footprint.claims.iter().any(|it| it.ephemeral);
        Self {
            profile: profile.clone(),
            wishes: wishes.clone(),
            kin: Kin {
                namespace: pod.kin.namespace.clone(),
                labels,
                owner: None,
            },
            spreads: spreads(cluster, &pod.kin, wishes, profile),
            asker: personal.then(|| (pod.uid.clone(), pod.name.clone())),
            footprint,
        }
    }

    /// Whether the room that is held for this nominee is closed to the asker.
    pub(crate) fn yields_to(&self, nominee: &Pod) -> bool {
        nominee.priority() >= self.footprint.priority
            && self
                .asker
                .as_ref()
                .is_none_or(|(uid, _)| *uid != nominee.uid)
    }
}

fn spreads(cluster: &Cluster, kin: &Kin, wishes: &Wishes, profile: &Profile) -> Vec<Spread> {
    let own = items(&wishes.spec.topology_spread_constraints);
    if !own.is_empty() {
        return own
            .iter()
            .map(|rule| Spread::new(rule, rule.label_selector.clone().map(Into::into), kin))
            .collect();
    }
    let siblings = cluster.catalog.siblings(kin);
    if siblings.is_empty() {
        return Vec::new();
    }
    let spread = |rule: &_| Spread::new(rule, Some(siblings.clone()), kin);
    let system = |(key, max_skew): (&str, i64)| Spread {
        topology: key.into(),
        max_skew,
        lenient: true,
        ..spread(&TopologySpreadConstraint::default())
    };
    match &profile.default_spread {
        Some(rules) => rules.iter().map(spread).collect(),
        None => SYSTEM_SPREAD.map(system).into(),
    }
}

impl Spread {
    fn new(rule: &TopologySpreadConstraint, selector: Option<Selector>, kin: &Kin) -> Self {
        let own_value = |key: &String| Some((key.clone(), kin.labels.get(key)?.clone()));
        let same: Labels = items(&rule.match_label_keys)
            .iter()
            .filter_map(own_value)
            .collect();
        let selector = selector.map(|selector| selector.and(same.into()));
        Self {
            topology: rule.topology_key.clone(),
            counts_itself: selector
                .as_ref()
                .is_some_and(|selector| selector.matches(&kin.labels)),
            selector: selector.unwrap_or_default(),
            max_skew: rule.max_skew.into(),
            hard: rule.when_unsatisfiable == "DoNotSchedule",
            min_domains: rule.min_domains.unwrap_or(1).max(1) as usize,
            honours_affinity: rule.node_affinity_policy.as_deref() != Some("Ignore"),
            honours_taints: rule.node_taints_policy.as_deref() == Some("Honor"),
            lenient: false,
        }
    }
}
