//! Following the pods that are to leave, from a preemption until they are gone or stuck.

use std::rc::Rc;

use plimsoll_model::Uid;

use crate::catalog::Budget;
use crate::{Cluster, Pod, Preemption};

/// A pod that is still there this many seconds after its grace period is stuck, and its room is not
/// counted on.
const PATIENCE: i64 = 10;
/// A victim that the API server refused to delete is left alone for this long.
const SPARED_FOR: i64 = 300;

/// Times are by the scheduler's clock, since the API server's may differ.
#[derive(Clone, Copy)]
pub(crate) enum Exit {
    /// Its deletion is being asked for.
    Ordered,
    Refused {
        at: i64,
    },
    /// The API has shown it as deleted since then.
    Begun {
        at: i64,
    },
}

pub(crate) fn budgets<'a>(cluster: &'a Cluster, pod: &'a Pod) -> impl Iterator<Item = &'a Budget> {
    cluster
        .catalog
        .budgets
        .within(pod.namespace())
        .filter(|budget| {
            budget
                .spec
                .selector
                .as_ref()
                .is_some_and(|selector| selector.matches(&pod.kin.labels))
                && !budget.status.disrupted_pods.contains_key(&*pod.name)
        })
}

impl Cluster {
    /// Nominates the pod, and counts its victims as leaving before the API shows it. Nominees of a
    /// lower priority lose their place on that node, and are returned.
    pub fn begin(&mut self, pod: &Rc<Pod>, preemption: &Preemption) -> Vec<Rc<Pod>> {
        for victim in &preemption.victims {
            self.exits.insert(victim.uid.clone(), Exit::Ordered);
            let names: Vec<_> = budgets(self, victim)
                .map(|budget| budget.metadata.name.clone())
                .collect();
            for name in names {
                if let Some(budget) = self.catalog.budgets.get_mut(victim.namespace(), &name) {
                    budget.status.disruptions_allowed -= 1;
                }
            }
        }
        let is_new = self.nomination(&pod.uid) != Some(&preemption.node);
        self.nominate(pod, &preemption.node);
        let nominees = self
            .slot(&preemption.node)
            .into_iter()
            .flat_map(|slot| &self.hosts[slot].nominees);
        let displaced: Vec<_> = nominees
            .filter(|other| is_new && other.priority() < pod.priority())
            .cloned()
            .collect();
        displaced.iter().for_each(|other| self.withdraw(&other.uid));
        displaced
    }

    /// For a pod that the API shows as deleted.
    pub fn exit_begun(&mut self, uid: &Uid, now: i64) {
        if !matches!(self.exits.get(uid), Some(Exit::Begun { .. })) {
            self.exits.insert(uid.clone(), Exit::Begun { at: now });
        }
    }

    /// For a victim that wasn't deleted. `refused_at` is `None` if it is worth asking again.
    pub fn exit_failed(&mut self, uid: &Uid, refused_at: Option<i64>) {
        if matches!(self.exits.get(uid), Some(Exit::Ordered)) {
            self.exits.remove(uid);
            self.exits
                .extend(refused_at.map(|at| (uid.clone(), Exit::Refused { at })));
        }
    }

    /// For a pod that is leaving, the time from which it counts as stuck.
    pub(crate) fn deadline(&self, pod: &Pod, now: i64) -> Option<i64> {
        let since = match self.exits.get(&pod.uid) {
            Some(Exit::Begun { at }) => *at,
            Some(Exit::Refused { at }) if now < at + SPARED_FOR => return Some(*at),
            Some(Exit::Ordered) => now,
            _ => pod.grace.map(|_| now)?,
        };
        Some((since + PATIENCE).saturating_add(pod.grace.unwrap_or_default()))
    }
}
