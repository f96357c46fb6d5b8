//! Makes room for a pod by choosing pods of a lower priority to delete, at the least cost.
//!
//! As in kube-scheduler, each node gets a dry run: all pods of a lower priority are taken off, and
//! then as many as possible are reprieved. Unlike there, pods that are already terminating count as
//! gone until they are overdue, so waiting for them takes no further victims.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;

use crate::cache::{NodeIndex, PodChange, PodTotals, SchedulerCache};
use crate::diagnosis::summarise;
use crate::equivalence::EquivalenceClass;
use crate::filter::{CycleState, FilterReason, TopologyCounts, are_resolvable};
use crate::objects::{Node, PodInfo};

/// If a node's terminating pods may take more seconds than this, other nodes are preferred, even
/// where that takes new victims.
const LONG_WAIT_SECONDS: i64 = 120;

/// A node on which a pod will fit once some pods have left.
#[derive(Debug)]
pub struct Preemption {
    pub node: Rc<str>,
    /// The pods to delete. There are none if the pods that are already terminating free enough.
    pub victims: Vec<Rc<PodInfo>>,
    /// When to try the pod again if the room hasn't come free by then, in seconds since 1970.
    pub retry_at: i64,
}

/// Why preemption can't help. It prints as the end of kube-scheduler's message, after
/// "preemption: ".
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PreemptionError {
    #[error("not eligible due to preemptionPolicy=Never.")]
    PolicyNever,
    #[error("{}", summarise(*node_count, failures))]
    NoCandidateNode {
        node_count: usize,
        failures: Vec<NodeFailure>,
    },
}

/// Why preemption doesn't help on one node.
#[derive(Clone, Debug, PartialEq)]
pub enum NodeFailure {
    NotHelpful,
    NoVictims,
    /// The pod fails a filter even with all pods of a lower priority gone.
    Filter(FilterReason),
}

impl fmt::Display for NodeFailure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotHelpful => out.write_str("Preemption is not helpful for scheduling"),
            Self::NoVictims => out.write_str("No preemption victims found for incoming pod"),
            Self::Filter(reason) => reason.fmt(out),
        }
    }
}

/// What a preemption costs. Lower is better, and earlier fields count first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    budget_violations: usize,
    /// Whether the pod would move its nomination to a node where it has a long wait.
    is_long_wait: bool,
    highest_priority: Option<i32>,
    /// Each priority is counted from the lowest possible one, so that more victims cost more.
    priority_sum: i64,
    victim_count: usize,
    /// The pod keeps its nominated node while that is as good as any other.
    changes_nomination: bool,
    /// The earliest among the victims of the highest priority.
    earliest_start_time: Reverse<i64>,
}

struct Candidate {
    cost: Cost,
    preemption: Preemption,
}

/// Finds the cheapest preemption for a pod that fits on no node. `now` is in seconds since 1970.
pub fn preempt(
    cache: &SchedulerCache,
    class: &EquivalenceClass,
    now: i64,
) -> Result<Preemption, PreemptionError> {
    if class.constraints.spec.preemption_policy.as_deref() == Some("Never") {
        return Err(PreemptionError::PolicyNever);
    }
    let no_candidate = |failures: Vec<NodeFailure>| PreemptionError::NoCandidateNode {
        node_count: cache.node_count,
        failures,
    };
    let Ok(cycle) = CycleState::new(cache, class) else {
        return Err(no_candidate(vec![
            NodeFailure::NotHelpful;
            cache.node_count
        ]));
    };
    let mut dry_run = DryRun {
        counts: TopologyCounts::new(&cycle),
        cycle,
        now,
    };
    if let Some(preemption) = dry_run.keep_nomination() {
        return Ok(preemption);
    }

    let victims_exist = cache
        .pod_index
        .has_priority_below(class.requirements.priority);
    let mut best: Option<Candidate> = None;
    let mut failures = Vec::new();
    for (index, node) in cache.nodes() {
        if !are_resolvable(&dry_run.cycle.filter(index, node, &dry_run.counts)) {
            failures.push(NodeFailure::NotHelpful);
        } else if !victims_exist {
            failures.push(NodeFailure::NoVictims);
        } else {
            match dry_run.select_victims(index, node) {
                Ok(found) if best.as_ref().is_none_or(|best| found.cost < best.cost) => {
                    best = Some(found);
                }
                Ok(_) => {}
                Err(more) => failures.extend(more),
            }
        }
    }
    best.map(|it| it.preemption)
        .ok_or_else(|| no_candidate(failures))
}

impl SchedulerCache {
    /// Nominates the pod, and counts its victims as terminating before the API shows that. Returns
    /// the pods of a lower priority that lose their nomination on that node.
    pub fn assume_preemption(
        &mut self,
        pod: &Rc<PodInfo>,
        preemption: &Preemption,
    ) -> Vec<Rc<PodInfo>> {
        for victim in &preemption.victims {
            self.assume_deletion(victim);
        }
        let was_nominated_here = self.nominated_node(&pod.uid) == Some(&preemption.node);
        self.nominate(pod, &preemption.node);
        let Some(index) = self
            .node_index(&preemption.node)
            .filter(|_| !was_nominated_here)
        else {
            return Vec::new();
        };
        let mut displaced = self.node_infos[index].nominated_pods.clone();
        displaced.retain(|other| other.priority() < pod.priority());
        for other in &displaced {
            self.clear_nomination(&other.uid);
        }
        displaced
    }
}

/// Tries out victims on a private copy of the topology counts, which it restores after each node.
struct DryRun<'a> {
    cycle: CycleState<'a>,
    counts: TopologyCounts,
    now: i64,
}

#[derive(Clone, Copy)]
struct PotentialVictim<'a> {
    pod: &'a Rc<PodInfo>,
    violates_budget: bool,
}

impl<'a> DryRun<'a> {
    /// Skips the search for a nominated pod whose node will have room without further victims.
    fn keep_nomination(&mut self) -> Option<Preemption> {
        let cache = self.cycle.cache;
        let index = cache.nominated.get(self.cycle.class.sole_uid()?)?.node;
        let node = cache.node_infos[index].node.as_ref()?;
        if self.cycle.check_node(node).is_some() {
            return None;
        }
        let preemption = self.select_victims(index, node).ok()?.preemption;
        preemption.victims.is_empty().then_some(preemption)
    }

    fn select_victims(
        &mut self,
        index: NodeIndex,
        node: &Node,
    ) -> Result<Candidate, Vec<NodeFailure>> {
        let cache = self.cycle.cache;
        let class = self.cycle.class;
        let now = self.now;
        let info = &cache.node_infos[index];
        let deadline = |pod: &PodInfo| cache.deletion_deadline(pod, now);
        let (removable, staying): (Vec<_>, Vec<_>) = info.pods.iter().partition(|pod| {
            let is_stuck = || deadline(pod).is_some_and(|deadline| now >= deadline);
            pod.priority() < class.requirements.priority && !is_stuck()
        });
        if removable.is_empty() {
            return Err(vec![NodeFailure::NoVictims]);
        }
        let nominated = info.nominated_pods.iter().filter(|it| class.yields_to(it));
        let totals: PodTotals = staying.into_iter().chain(nominated).collect();

        self.adjust_counts(index, &removable, -1);
        let reasons = self
            .cycle
            .filter_with_pods(index, node, &totals, &self.counts);
        let outcome = if reasons.is_empty() {
            let running = removable
                .iter()
                .copied()
                .filter(|pod| deadline(pod).is_none());
            Ok(self.cheapest_victims(index, node, &totals, running.collect()))
        } else {
            Err(Vec::from_iter(reasons.into_iter().map(NodeFailure::Filter)))
        };
        self.adjust_counts(index, &removable, 1);
        let (mut cost, victims) = outcome?;

        let deadlines = removable.iter().filter_map(|pod| deadline(pod));
        let long_wait_from = now + LONG_WAIT_SECONDS;
        cost.is_long_wait =
            cost.changes_nomination && deadlines.clone().any(|it| it > long_wait_from);
        let preemption = Preemption {
            node: info.name.clone(),
            victims: victims.into_iter().cloned().collect(),
            retry_at: deadlines.fold(long_wait_from, i64::min),
        };
        Ok(Candidate { cost, preemption })
    }

    /// Reprieves pods in two orders, and keeps the cheaper result. kube-scheduler reprieves the
    /// oldest first, which can cost several small pods where one large pod would have done. So the
    /// second order reprieves the smallest first.
    fn cheapest_victims(
        &mut self,
        index: NodeIndex,
        node: &Node,
        totals: &PodTotals,
        mut pods: Vec<&'a Rc<PodInfo>>,
    ) -> (Cost, Vec<&'a Rc<PodInfo>>) {
        pods.sort_by_key(|pod| (Reverse(pod.priority()), pod.start_time));
        let mut by_age = check_budgets(self.cycle.cache, &pods);
        by_age.sort_by_key(|it| !it.violates_budget);
        let mut by_size = by_age.clone();
        by_size.sort_by_key(|it| {
            let size = self.share_of_node(it.pod, node);
            (!it.violates_budget, Reverse(it.pod.priority()), size)
        });
        let [first, second] = [by_age, by_size].map(|order| {
            let victims = self.reprieve(index, node, totals.clone(), order);
            (self.cost(node, &victims), victims)
        });
        if second.0 < first.0 { second } else { first }
    }

    /// Puts back, in this order, each pod with which the new pod still fits. Returns the others.
    fn reprieve(
        &mut self,
        index: NodeIndex,
        node: &Node,
        mut totals: PodTotals,
        order: Vec<PotentialVictim<'a>>,
    ) -> Vec<&'a Rc<PodInfo>> {
        let mut reprieved = Vec::new();
        let mut victims = Vec::new();
        for PotentialVictim { pod, .. } in order {
            let mut with_pod = totals.clone();
            with_pod.add(pod);
            self.adjust_counts(index, &[pod], 1);
            let reasons = self
                .cycle
                .filter_with_pods(index, node, &with_pod, &self.counts);
            if reasons.is_empty() {
                totals = with_pod;
                reprieved.push(pod);
            } else {
                self.adjust_counts(index, &[pod], -1);
                victims.push(pod);
            }
        }
        self.adjust_counts(index, &reprieved, -1);
        victims
    }

    fn cost(&self, node: &Node, victims: &[&Rc<PodInfo>]) -> Cost {
        let cache = self.cycle.cache;
        let nominated_node = self
            .cycle
            .class
            .sole_uid()
            .and_then(|uid| cache.nominated_node(uid));
        let checked = check_budgets(cache, victims);
        let priorities = victims.iter().map(|pod| pod.priority());
        let highest_priority = priorities.clone().max();
        let earliest_start_time = victims
            .iter()
            .filter(|pod| Some(pod.priority()) == highest_priority)
            .map(|pod| pod.start_time)
            .min();
        Cost {
            budget_violations: checked.iter().filter(|it| it.violates_budget).count(),
            is_long_wait: false,
            highest_priority,
            priority_sum: priorities
                .map(|it| i64::from(it) - i64::from(i32::MIN))
                .sum(),
            victim_count: victims.len(),
            changes_nomination: nominated_node != Some(&node.name),
            earliest_start_time: Reverse(earliest_start_time.unwrap_or(i64::MAX)),
        }
    }

    fn adjust_counts(&mut self, node: NodeIndex, pods: &[&Rc<PodInfo>], delta: i64) {
        for pod in pods {
            self.counts
                .apply(&self.cycle, &PodChange::assigned(pod, node, delta));
        }
    }

    /// How much of the node a pod holds, in millionths, summed over the resources that the new pod
    /// requests.
    fn share_of_node(&self, pod: &PodInfo, node: &Node) -> i64 {
        let share = |resource| {
            let held = pod.requirements.demand.requests.get(resource);
            held as f64 / node.allocatable.get(resource).max(1) as f64
        };
        let requests = self.cycle.class.requirements.demand.requests.iter();
        let requested = requests.filter(|(_, amount)| *amount > 0);
        (1e6 * requested.map(|(resource, _)| share(resource)).sum::<f64>()) as i64
    }
}

/// Says for each pod whether deleting it, after all the pods before it, would violate a budget.
fn check_budgets<'a>(cache: &SchedulerCache, pods: &[&'a Rc<PodInfo>]) -> Vec<PotentialVictim<'a>> {
    let mut disruptions_left = HashMap::new();
    let mut checked = Vec::with_capacity(pods.len());
    for pod in pods {
        let mut violates_budget = false;
        for budget in cache.listers.budgets_of(pod) {
            let left = disruptions_left
                .entry(std::ptr::from_ref(budget))
                .or_insert(budget.status.disruptions_allowed);
            *left -= 1;
            violates_budget |= *left < 0;
        }
        checked.push(PotentialVictim {
            pod,
            violates_budget,
        });
    }
    checked
}
