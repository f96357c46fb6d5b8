//! Reduces a pending pod to what decides its placement, so that its replicas can share one ranking
//! of the nodes, and one retry if they don't fit.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::TopologySpreadConstraint;
use plimsoll_model::selectors::{Labels, Selector};
use plimsoll_model::{Interned, Uid, items};

use crate::cache::SchedulerCache;
use crate::objects::{PodInfo, PodMeta, PodRequirements, SchedulingConstraints};
use crate::profile::SchedulerProfile;

/// The system's default spread constraints, as topology keys with their `maxSkew`.
const SYSTEM_DEFAULT_SPREAD: [(&str, i64); 2] = [
    ("kubernetes.io/hostname", 3),
    ("topology.kubernetes.io/zone", 5),
];

/// Everything about a pod that affects where it goes. Pods of equal classes pass the same filters
/// and get the same scores on every node.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct EquivalenceClass {
    pub(crate) profile: Interned<SchedulerProfile>,
    pub(crate) requirements: Interned<PodRequirements>,
    pub(crate) constraints: Interned<SchedulingConstraints>,
    /// It has only the labels that some affinity term reads. The others would put each pod of a
    /// StatefulSet into a class of its own.
    pub(crate) meta: PodMeta,
    pub(crate) spreads: Vec<SpreadConstraint>,
    /// Set if the class is for one pod alone, because that pod is nominated or must own its claims.
    pub(crate) sole_pod: Option<SolePod>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct SolePod {
    pub uid: Uid,
    pub name: Box<str>,
}

/// A topology spread constraint, with its defaults and `matchLabelKeys` applied.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct SpreadConstraint {
    pub topology_key: String,
    /// An empty selector counts no pods, as in kube-scheduler.
    pub selector: Selector,
    /// Whether the selector matches the pod that is being scheduled.
    pub matches_self: bool,
    pub max_skew: i64,
    /// Whether it is `DoNotSchedule`, and so a filter. Otherwise it is only a score.
    pub is_hard: bool,
    pub min_domains: usize,
    pub honors_node_affinity: bool,
    pub honors_node_taints: bool,
    /// Whether only nodes with the labels of all the pod's other constraints count for this one.
    /// The system's defaults don't require that.
    pub requires_all_topologies: bool,
}

impl EquivalenceClass {
    pub fn new(
        cache: &SchedulerCache,
        pod: &PodInfo,
        constraints: &Interned<SchedulingConstraints>,
        profile: &Interned<SchedulerProfile>,
    ) -> Self {
        let own_keys: BTreeSet<_> = pod.requirements.label_keys().collect();
        let is_selected = |key: &str| {
            cache.pod_index.selected_label_keys.contains_key(key) || own_keys.contains(key)
        };
        let labels = pod.meta.labels.iter().filter(|(key, _)| is_selected(key));
        let is_sole_pod = cache.nominated.contains_key(&pod.uid)
            || pod.requirements.claims.iter().any(|it| it.is_ephemeral);
        Self {
            profile: profile.clone(),
            requirements: pod.requirements.clone(),
            constraints: constraints.clone(),
            meta: PodMeta {
                namespace: pod.meta.namespace.clone(),
                labels: labels
                    .map(|(key, value)| (key.clone(), value.clone()))
                    .collect(),
                controller: None,
            },
            spreads: spread_constraints(cache, &pod.meta, constraints, profile),
            sole_pod: is_sole_pod.then(|| SolePod {
                uid: pod.uid.clone(),
                name: pod.name.clone(),
            }),
        }
    }

    /// The UID of the class's pod, if it is for one pod alone.
    pub(crate) fn sole_uid(&self) -> Option<&Uid> {
        self.sole_pod.as_ref().map(|pod| &pod.uid)
    }

    /// Whether pods of this class must leave the room that is held for a nominated pod.
    pub(crate) fn yields_to(&self, nominated: &PodInfo) -> bool {
        nominated.priority() >= self.requirements.priority
            && self.sole_uid() != Some(&nominated.uid)
    }
}

/// The pod's own spread constraints, or else the profile's defaults.
fn spread_constraints(
    cache: &SchedulerCache,
    pod: &PodMeta,
    constraints: &SchedulingConstraints,
    profile: &SchedulerProfile,
) -> Vec<SpreadConstraint> {
    let own = items(&constraints.spec.topology_spread_constraints);
    if !own.is_empty() {
        let with_own_selector = |rule: &TopologySpreadConstraint| {
            SpreadConstraint::new(rule, rule.label_selector.clone().map(Into::into), pod)
        };
        return own.iter().map(with_own_selector).collect();
    }
    let selector = cache.listers.default_spread_selector(pod);
    if selector.is_empty() {
        return Vec::new();
    }
    let with_default_selector = |rule: &_| SpreadConstraint::new(rule, Some(selector.clone()), pod);
    let system_default = |(key, max_skew): (&str, i64)| SpreadConstraint {
        topology_key: key.into(),
        max_skew,
        requires_all_topologies: false,
        ..with_default_selector(&TopologySpreadConstraint::default())
    };
    match &profile.default_constraints {
        Some(rules) => rules.iter().map(with_default_selector).collect(),
        None => SYSTEM_DEFAULT_SPREAD.map(system_default).into(),
    }
}

impl SpreadConstraint {
    fn new(rule: &TopologySpreadConstraint, selector: Option<Selector>, pod: &PodMeta) -> Self {
        let own_label = |key: &String| Some((key.clone(), pod.labels.get(key)?.clone()));
        let keys = items(&rule.match_label_keys).iter();
        let own_labels: Labels = keys.filter_map(own_label).collect();
        let selector = selector.map(|selector| selector.and(own_labels.into()));
        Self {
            topology_key: rule.topology_key.clone(),
            matches_self: selector.as_ref().is_some_and(|it| it.matches(&pod.labels)),
            selector: selector.unwrap_or_default(),
            max_skew: rule.max_skew.into(),
            is_hard: rule.when_unsatisfiable == "DoNotSchedule",
            min_domains: rule.min_domains.unwrap_or(1).max(1) as usize,
            honors_node_affinity: rule.node_affinity_policy.as_deref() != Some("Ignore"),
            honors_node_taints: rule.node_taints_policy.as_deref() == Some("Honor"),
            requires_all_topologies: true,
        }
    }
}
