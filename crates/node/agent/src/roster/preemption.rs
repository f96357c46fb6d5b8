//! Which pods give way to a critical pod that doesn't fit. The choice is kubelet's.

use plimsoll_model::{Qos, Uid, fit::FitError};
use plimsoll_node_pod::PodExt;

use super::admission::Holder;

/// How much of each resource is still missing.
#[derive(Clone)]
struct Shortfall<'a>(Vec<(&'a str, i64)>);

impl Shortfall<'_> {
    /// What is missing once `holders` have gone.
    fn without(&self, holders: &[&Holder]) -> Self {
        let left = |resource, amount| {
            holders.iter().fold(amount, |left: i64, one| {
                left.saturating_sub(held(one, resource))
            })
        };
        let all = self
            .0
            .iter()
            .map(|&(resource, amount)| (resource, left(resource, amount)));
        Self(all.filter(|(_, left)| *left > 0).collect())
    }

    /// How far the pod is from making up for all of it. Zero if it does.
    fn distance(&self, holder: &Holder) -> f64 {
        let share_left = |&(resource, amount): &(&str, i64)| {
            amount.saturating_sub(held(holder, resource)).max(0) as f64 / amount as f64
        };
        self.0
            .iter()
            .map(share_left)
            .map(|share| share * share)
            .sum()
    }

    /// Takes the closest candidate, or the smallest of several, until nothing is missing.
    fn choose<'h>(mut self, candidates: &[&'h Holder<'h>]) -> Option<Vec<&'h Holder<'h>>> {
        let (mut candidates, mut chosen) = (candidates.to_vec(), Vec::new());
        while !self.0.is_empty() {
            let size =
                |holder: &Holder| (holder.demand.requests.memory, holder.demand.requests.cpu);
            let (index, _) = candidates.iter().enumerate().min_by(|(_, a), (_, b)| {
                self.distance(a)
                    .total_cmp(&self.distance(b))
                    .then(size(a).cmp(&size(b)))
            })?;
            let victim = candidates.swap_remove(index);
            self = self.without(&[victim]);
            chosen.push(victim);
        }
        Some(chosen)
    }
}

fn held(holder: &Holder, resource: &str) -> i64 {
    if resource == "pods" {
        1
    } else {
        holder.demand.requests.get(resource)
    }
}

/// `None` if the pod may not preempt, if it lacks more than resources, or if all possible victims
/// hold too little.
pub fn victims(pod: &impl PodExt, misfits: &[FitError], holders: &[Holder]) -> Option<Vec<Uid>> {
    if !pod.is_critical() {
        return None;
    }
    let missing = misfits.iter().map(|misfit| match misfit {
        FitError::Insufficient {
            resource,
            requested,
            used,
            capacity,
        } => Some((
            resource.as_str(),
            requested.saturating_sub(capacity.saturating_sub(*used)),
        )),
        FitError::PortConflict => None,
    });
    let shortfall = Shortfall(missing.collect::<Option<_>>()?);

    // Nothing would start a static pod again, so it is never a victim.
    let gives_way = |holder: &&Holder| {
        let is_lower = pod
            .spec()
            .priority
            .is_some_and(|own| holder.pod.priority() < own);
        !holder.leaving && !holder.pod.is_static() && (!holder.pod.is_critical() || is_lower)
    };
    let of_class = |class| {
        Vec::from_iter(
            holders
                .iter()
                .filter(gives_way)
                .filter(|one| Qos::of(one.pod.spec()) == class),
        )
    };
    let [best_effort, burstable, guaranteed] =
        [Qos::BestEffort, Qos::Burstable, Qos::Guaranteed].map(of_class);

    // Each class loses only what all of the lower ones, and the victims in the higher ones, can't
    // free.
    let guaranteed = shortfall
        .without(&best_effort)
        .without(&burstable)
        .choose(&guaranteed)?;
    let burstable = shortfall
        .without(&best_effort)
        .without(&guaranteed)
        .choose(&burstable)?;
    let best_effort = shortfall
        .without(&burstable)
        .without(&guaranteed)
        .choose(&best_effort)?;
    Some(
        [best_effort, burstable, guaranteed]
            .concat()
            .iter()
            .map(|victim| victim.pod.uid())
            .collect(),
    )
}
