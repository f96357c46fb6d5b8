//! Chooses the pods that give way to a critical pod that doesn't fit. The choice is kubelet's.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use plimsoll_model::{
    Qos, Uid,
    fit::{FitError, PodDemand},
};
use plimsoll_node_pod::PodExt;

/// A pod that holds part of the node, other than the one that is being decided on.
pub struct OtherPod<'a> {
    pub pod: Arc<Pod>,
    pub demand: &'a PodDemand,
    /// Whether it is being ended already, so that its room will come free.
    pub is_terminating: bool,
}

impl OtherPod<'_> {
    fn holds(&self, resource: &str) -> i64 {
        match resource {
            "pods" => 1,
            _ => self.demand.requests.get(resource),
        }
    }

    fn is_preemptable_by(&self, preemptor: &Pod) -> bool {
        let ranks_lower = preemptor
            .spec()
            .priority
            .is_some_and(|priority| self.pod.priority() < priority);
        // Nothing would start a static pod again, so it is never a victim.
        !self.is_terminating && !self.pod.is_static() && (!self.pod.is_critical() || ranks_lower)
    }
}

/// Returns `None` if the pod may not preempt, if it lacks more than resources, or if all possible
/// victims together hold too little.
pub fn choose_victims(pod: &Pod, errors: &[FitError], others: &[OtherPod]) -> Option<Vec<Uid>> {
    if !pod.is_critical() {
        return None;
    }
    let shortfall = Shortfall::of(errors)?;
    let candidates = |class| -> Vec<_> {
        let preemptable = others.iter().filter(|other| other.is_preemptable_by(pod));
        preemptable
            .filter(|other| Qos::of(other.pod.spec()) == class)
            .collect()
    };
    let best_effort = candidates(Qos::BestEffort);
    let burstable = candidates(Qos::Burstable);
    let guaranteed = candidates(Qos::Guaranteed);

    // Each class loses only what all of the lower classes, and the victims in the higher ones,
    // can't free.
    let guaranteed = shortfall
        .without(&best_effort)
        .without(&burstable)
        .cover(guaranteed)?;
    let burstable = shortfall
        .without(&best_effort)
        .without(&guaranteed)
        .cover(burstable)?;
    let best_effort = shortfall
        .without(&burstable)
        .without(&guaranteed)
        .cover(best_effort)?;
    let victims = [best_effort, burstable, guaranteed].concat();
    Some(victims.iter().map(|victim| victim.pod.uid()).collect())
}

/// How much of each resource is still missing.
struct Shortfall<'a>(Vec<(&'a str, i64)>);

impl<'a> Shortfall<'a> {
    /// Returns `None` if any of the errors isn't about a resource.
    fn of(errors: &'a [FitError]) -> Option<Self> {
        let missing = errors.iter().map(|error| match error {
            FitError::Insufficient {
                resource,
                requested,
                used,
                capacity,
            } => {
                let free = capacity.saturating_sub(*used);
                Some((resource.as_str(), requested.saturating_sub(free)))
            }
            FitError::PortConflict => None,
        });
        missing.collect::<Option<_>>().map(Self)
    }

    /// What is missing once `pods` have gone.
    fn without(&self, pods: &[&OtherPod]) -> Self {
        let mut missing = self.0.clone();
        for (resource, amount) in &mut missing {
            for pod in pods {
                *amount = amount.saturating_sub(pod.holds(resource));
            }
        }
        missing.retain(|(_, amount)| *amount > 0);
        Self(missing)
    }

    /// How far the pod is from making up for all that is missing. It is zero if it does.
    fn distance(&self, pod: &OtherPod) -> f64 {
        let share_left = |&(resource, amount): &(&str, i64)| {
            amount.saturating_sub(pod.holds(resource)).max(0) as f64 / amount as f64
        };
        self.0
            .iter()
            .map(share_left)
            .map(|share| share * share)
            .sum()
    }

    /// Takes the closest candidate, or the smallest of several, until nothing is missing.
    fn cover<'p>(mut self, mut candidates: Vec<&'p OtherPod<'p>>) -> Option<Vec<&'p OtherPod<'p>>> {
        let size = |pod: &OtherPod| (pod.demand.requests.memory, pod.demand.requests.cpu);
        let mut victims = Vec::new();
        while !self.0.is_empty() {
            let (index, _) = candidates.iter().enumerate().min_by(|(_, a), (_, b)| {
                self.distance(a)
                    .total_cmp(&self.distance(b))
                    .then(size(a).cmp(&size(b)))
            })?;
            let victim = candidates.swap_remove(index);
            self = self.without(&[victim]);
            victims.push(victim);
        }
        Some(victims)
    }
}
