//! Making room for a pod by removing pods of a lower priority, at the least cost.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::rc::Rc;

use crate::catalog::Budget;
use crate::census::Move;
use crate::diagnosis::{is_crowded, summary};
use crate::filter::Inquiry;
use crate::host::{Load, Slot};
use crate::tally::Tallies;
use crate::victims::budgets;
use crate::{Cluster, Node, Pod, Question};

/// A node whose leaving pods may take more seconds than this comes after those where victims can be
/// taken.
const LONG_WAIT: i64 = 120;
const NO_HELP: &str = "Preemption is not helpful for scheduling";
const NO_VICTIMS: &str = "No preemption victims found for incoming pod";

#[derive(Debug)]
pub struct Preemption {
    pub node: Rc<str>,
    /// None if the pods that are leaving already will do.
    pub victims: Vec<Rc<Pod>>,
    /// When to look again, if the room hasn't come by then.
    pub until: i64,
}

/// Lower is better, field by field.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    broken_budgets: usize,
    is_slow: bool,
    highest_priority: Option<i32>,
    /// Each counted from the lowest possible priority, so that more victims always cost more.
    priorities: i64,
    victims: usize,
    /// The pod stays with its nomination while that is as good as any.
    is_move: bool,
    oldest: Reverse<i64>,
}

/// For a pod that fits nowhere. The error is the end of kube-scheduler's message, after
/// "preemption: ".
pub fn preempt(cluster: &Cluster, question: &Question, now: i64) -> Result<Preemption, String> {
    if question.wishes.spec.preemption_policy.as_deref() == Some("Never") {
        return Err("not eligible due to preemptionPolicy=Never.".into());
    }
    let Ok(inquiry) = Inquiry::new(cluster, question) else {
        return Err(summary(
            cluster.nodes,
            std::iter::repeat_n(NO_HELP, cluster.nodes),
        ));
    };
    let lowest = cluster.census.priorities.keys().next();
    let has_prey = lowest.is_some_and(|lowest| *lowest < question.footprint.priority);
    let mut trial = Trial {
        tallies: Tallies::new(&inquiry),
        inquiry,
        now,
    };
    // A nominee whose room is on its way needs no search.
    if let Some((slot, _)) = question
        .asker
        .as_ref()
        .and_then(|(uid, _)| cluster.nominated.get(uid))
        && let Some(node) = cluster.hosts[*slot]
            .node
            .as_ref()
            .filter(|node| trial.inquiry.barred(node).is_none())
        && let Ok((Cost { victims: 0, .. }, awaited)) = trial.on(*slot, node)
    {
        return Ok(awaited);
    }
    let (mut best, mut failures) = (None::<(Cost, Preemption)>, Vec::<Cow<str>>::new());
    for (slot, node) in cluster.all_nodes() {
        if !is_crowded(&trial.inquiry.objections(slot, node, &trial.tallies)) {
            failures.push(NO_HELP.into());
        } else if !has_prey {
            failures.push(NO_VICTIMS.into());
        } else {
            match trial.on(slot, node) {
                Ok(found) if best.as_ref().is_none_or(|(cost, _)| found.0 < *cost) => {
                    best = Some(found)
                }
                Ok(_) => {}
                Err(reasons) => failures.extend(reasons),
            }
        }
    }
    best.map(|(_, preemption)| preemption)
        .ok_or_else(|| summary(cluster.nodes, failures))
}

struct Trial<'a> {
    inquiry: Inquiry<'a>,
    tallies: Tallies,
    now: i64,
}

/// A pod that could be removed, and whether that would break a budget.
type Candidate<'a> = (&'a Rc<Pod>, bool);

impl<'a> Trial<'a> {
    fn on(
        &mut self,
        slot: Slot,
        node: &Node,
    ) -> Result<(Cost, Preemption), Vec<Cow<'static, str>>> {
        let (cluster, question, now) = (self.inquiry.cluster, self.inquiry.question, self.now);
        let host = &cluster.hosts[slot];
        let movable = |pod: &&Rc<Pod>| {
            pod.priority() < question.footprint.priority
                && cluster.deadline(pod, now).is_none_or(|end| now < end)
        };
        let (lower, staying): (Vec<_>, Vec<_>) = host.residents.iter().partition(movable);
        if lower.is_empty() {
            return Err(vec![NO_VICTIMS.into()]);
        }
        let load: Load = staying
            .into_iter()
            .chain(host.nominees.iter().filter(|it| question.yields_to(it)))
            .collect();
        self.count(slot, lower.iter().copied(), -1);
        let reasons = self
            .inquiry
            .objections_under(slot, node, &load, &self.tallies);
        let found = reasons.is_empty().then(|| {
            let mut alive: Vec<_> = lower
                .iter()
                .copied()
                .filter(|pod| cluster.deadline(pod, now).is_none())
                .collect();
            alive.sort_by_key(|pod| (Reverse(pod.priority()), pod.started));
            let mut by_age = mark_protected(cluster, alive);
            by_age.sort_by_key(|(_, protected)| !protected);
            // Sparing the oldest first may cost several small pods where one large pod would have
            // done.
            let mut by_size = by_age.clone();
            by_size.sort_by_key(|(pod, protected)| {
                (!protected, Reverse(pod.priority()), self.share(pod, node))
            });
            let [first, second] =
                [by_age, by_size].map(|order| self.spare(slot, node, load.clone(), order));
            if second.0 < first.0 { second } else { first }
        });
        self.count(slot, lower.iter().copied(), 1);
        let (mut cost, victims) = found.ok_or_else(|| {
            reasons
                .iter()
                .map(|it| it.to_string().into())
                .collect::<Vec<_>>()
        })?;
        let deadlines = lower.iter().filter_map(|pod| cluster.deadline(pod, now));
        cost.is_slow = cost.is_move && deadlines.clone().any(|end| end > now + LONG_WAIT);
        let until = deadlines.fold(now + LONG_WAIT, i64::min);
        Ok((
            cost,
            Preemption {
                node: host.name.clone(),
                victims,
                until,
            },
        ))
    }

    /// Puts back, in this order, each pod that leaves enough room. The rest are the victims.
    fn spare(
        &mut self,
        slot: Slot,
        node: &Node,
        mut load: Load,
        order: Vec<Candidate<'a>>,
    ) -> (Cost, Vec<Rc<Pod>>) {
        let (mut spared, mut victims) = (Vec::new(), Vec::new());
        for (pod, _) in order {
            let mut with = load.clone();
            with.add(pod);
            self.count(slot, [pod], 1);
            if self
                .inquiry
                .objections_under(slot, node, &with, &self.tallies)
                .is_empty()
            {
                load = with;
                spared.push(pod);
            } else {
                self.count(slot, [pod], -1);
                victims.push(pod);
            }
        }
        self.count(slot, spared, -1);
        let Inquiry {
            cluster, question, ..
        } = self.inquiry;
        let nominated = question
            .asker
            .as_ref()
            .and_then(|(uid, _)| cluster.nomination(uid));
        let cost = Cost {
            broken_budgets: mark_protected(cluster, victims.clone())
                .iter()
                .filter(|(_, protected)| *protected)
                .count(),
            is_slow: false,
            highest_priority: victims.iter().map(|pod| pod.priority()).max(),
            priorities: victims
                .iter()
                .map(|pod| i64::from(pod.priority()) - i64::from(i32::MIN))
                .sum(),
            victims: victims.len(),
            is_move: nominated != Some(&node.name),
            oldest: Reverse(
                victims
                    .iter()
                    .map(|pod| pod.started)
                    .min()
                    .unwrap_or(i64::MAX),
            ),
        };
        (cost, victims.into_iter().cloned().collect())
    }

    fn count(&mut self, slot: Slot, pods: impl IntoIterator<Item = &'a Rc<Pod>>, count: i64) {
        pods.into_iter().for_each(|pod| {
            self.tallies
                .count(&self.inquiry, &Move::of_resident(pod, slot, count))
        });
    }

    /// How much of the node the pod holds, in millionths, of the resources that the asker wants.
    fn share(&self, pod: &Pod, node: &Node) -> i64 {
        let wanted = self
            .inquiry
            .question
            .footprint
            .demand
            .requests
            .iter()
            .filter(|(_, amount)| *amount > 0);
        let share = |name| {
            pod.footprint.demand.requests.get(name) as f64
                / node.allocatable.get(name).max(1) as f64
        };
        (1e6 * wanted.map(|(name, _)| share(name)).sum::<f64>()) as i64
    }
}

/// Each pod, with whether a budget would be broken if it went after all before it.
fn mark_protected<'a>(cluster: &Cluster, pods: Vec<&'a Rc<Pod>>) -> Vec<Candidate<'a>> {
    let mut allowed = HashMap::new();
    let mut breaks = |budget: &Budget| {
        let left = allowed
            .entry(std::ptr::from_ref(budget))
            .or_insert(budget.status.disruptions_allowed);
        *left -= 1;
        *left < 0
    };
    pods.into_iter()
        .map(|pod| {
            (
                pod,
                budgets(cluster, pod)
                    .filter(|budget| breaks(budget))
                    .count()
                    > 0,
            )
        })
        .collect()
}
