//! Chooses a node for a pod, and caches the rankings of the classes that were scheduled last.

use std::collections::HashMap;
use std::rc::Rc;

use crate::cache::{NodeIndex, SchedulerCache, VolumeBinding};
use crate::equivalence::EquivalenceClass;
use crate::filter::CycleState;
use crate::ranking::Ranking;

/// The cached rankings cover about this many nodes together, at some 100 bytes for each.
const MAX_RANKED_NODES: usize = 50_000;
/// The bounds on the number of cached rankings, whatever the size of the cluster.
const MIN_RANKINGS: usize = 8;
const MAX_RANKINGS: usize = 256;

/// The node that was chosen for a pod.
#[derive(Debug, PartialEq)]
pub struct ScheduleResult {
    pub node: Rc<str>,
    /// These must be complete before the pod is bound.
    pub volume_bindings: Vec<VolumeBinding>,
}

/// Chooses nodes. Its rankings refer to one [`SchedulerCache`], so it must always be given the
/// same.
#[derive(Default)]
pub struct Placer {
    rankings: HashMap<Rc<EquivalenceClass>, Ranking>,
}

impl Placer {
    /// Returns the best of all feasible nodes. A nominated pod gets its node as soon as that fits.
    pub fn schedule_pod(
        &mut self,
        cache: &SchedulerCache,
        class: &Rc<EquivalenceClass>,
    ) -> Option<ScheduleResult> {
        let cycle = CycleState::new(cache, class).ok()?;
        let nominated_node = class.sole_uid().and_then(|uid| cache.nominated_node(uid));
        let index = nominated_node
            .and_then(|name| best_of_named(&cycle, [&**name]))
            .or_else(|| match &class.constraints.node_names {
                Some(names) => best_of_named(&cycle, names.iter().map(String::as_str)),
                None => self.best_of_all(&cycle, class),
            })?;
        let info = &cache.node_infos[index];
        Some(ScheduleResult {
            node: info.name.clone(),
            volume_bindings: cycle.claims.find_bindings(info.node.as_ref()?).ok()?,
        })
    }

    fn best_of_all(
        &mut self,
        cycle: &CycleState,
        class: &Rc<EquivalenceClass>,
    ) -> Option<NodeIndex> {
        let cached = self.rankings.remove(class);
        let ranking = cached.and_then(|it| it.catch_up(cycle)).unwrap_or_else(|| {
            self.evict_rankings(cycle.cache);
            Ranking::new(cycle, cycle.cache.nodes())
        });
        let best = ranking.best(cycle);
        // A ranking is kept only if it can be brought up to date, and the cache records changes to
        // pods, not to volumes. Little is lost: a pod with claims seldom shares its class.
        if class.sole_pod.is_none() && class.requirements.claims.is_empty() {
            self.rankings.insert(class.clone(), ranking);
        }
        best
    }

    /// Drops the stale rankings and, if there is no room for another, the least recently used.
    fn evict_rankings(&mut self, cache: &SchedulerCache) {
        self.rankings
            .retain(|_, ranking| ranking.generation == cache.generation);
        let limit = MAX_RANKED_NODES / cache.node_infos.len().max(1);
        if self.rankings.len() < limit.clamp(MIN_RANKINGS, MAX_RANKINGS) {
            return;
        }
        let oldest = self
            .rankings
            .iter()
            .min_by_key(|(_, it)| it.journal_position);
        if let Some(class) = oldest.map(|(class, _)| class.clone()) {
            self.rankings.remove(&class);
        }
    }
}

fn best_of_named<'a>(
    cycle: &CycleState,
    names: impl IntoIterator<Item = &'a str>,
) -> Option<NodeIndex> {
    let cache = cycle.cache;
    let nodes = names
        .into_iter()
        .filter_map(|name| cache.node_index(name).zip(cache.node(name)));
    Ranking::new(cycle, nodes).best(cycle)
}

impl SchedulerCache {
    /// Whether a node that was chosen earlier still exists, and its labels and taints still allow
    /// the pod. Resources aren't checked, since the pod is assumed there.
    pub fn node_still_allows(&self, class: &EquivalenceClass, node: &str) -> bool {
        let Some(node) = self.node(node) else {
            return false;
        };
        CycleState::new(self, class).is_ok_and(|cycle| cycle.check_node(node).is_none())
    }
}
