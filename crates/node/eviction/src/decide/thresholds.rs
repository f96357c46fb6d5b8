//! Which thresholds are met, and which of those call for an eviction.

use std::{collections::BTreeMap, time::Duration};

use plimsoll_node_config::Threshold;
use tokio::time::Instant;

use super::{
    pressure::NodePressure,
    signal::{Level, Readings, Resource, Signal},
};

/// The settings, each by the name of a signal.
pub struct Policy<'a> {
    pub hard: &'a BTreeMap<String, Threshold>,
    pub soft: &'a BTreeMap<String, Threshold>,
    pub grace: &'a BTreeMap<String, Duration>,
    pub reclaim: &'a BTreeMap<String, Threshold>,
    /// Whether allocatable is enforced on the pods' cgroup.
    pub pods_are_limited: bool,
    pub pids_are_reserved: bool,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub signal: Signal,
    threshold: Threshold,
    reclaim: Option<Threshold>,
    /// `None` makes it a hard threshold.
    grace: Option<Duration>,
    met_since: Option<Instant>,
    due: bool,
}

/// A threshold that calls for an eviction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Breach {
    pub signal: Signal,
    pub level: Level,
    pub threshold: u64,
    /// The threshold and the minimum reclaim: what must be available to end the breach.
    pub goal: u64,
    /// How long a soft threshold had to be met.
    pub grace: Option<Duration>,
    /// Whether it wasn't one at the last look.
    pub new: bool,
}

/// Hard thresholds before soft ones, and then by resource.
pub type Urgency = (bool, Resource);

impl Breach {
    pub fn urgency(&self) -> Urgency {
        (self.grace.is_none(), self.signal.resource())
    }
}

impl Policy<'_> {
    pub fn rules(&self) -> Vec<Rule> {
        let mut rules = Vec::new();
        let mut add = |signal, name: &str, hard: bool| {
            let threshold = if hard { self.hard } else { self.soft }.get(name).cloned();
            let grace = (!hard).then(|| self.grace.get(name).copied().unwrap_or_default());
            let reclaim = self.reclaim.get(name).cloned();
            rules.extend(threshold.map(|threshold| Rule {
                signal,
                threshold,
                reclaim,
                grace,
                met_since: None,
                due: false,
            }));
        };
        for signal in Signal::ALL {
            if signal != Signal::PodsPids || (self.pods_are_limited && self.pids_are_reserved) {
                add(signal, signal.setting(), true);
                add(signal, signal.setting(), false);
            }
        }
        if self.pods_are_limited {
            add(Signal::PodsMemory, Signal::Memory.name(), true);
        }
        rules
    }
}

impl Rule {
    /// The least that is to stay available.
    pub fn threshold(&self, level: Level) -> u64 {
        amount(&self.threshold, level)
    }

    fn observe(&mut self, level: Option<Level>, now: Instant) -> Option<Breach> {
        let (was_due, since) = (std::mem::take(&mut self.due), self.met_since.take());
        let level = level?;
        let threshold = self.threshold(level);
        let goal = threshold.saturating_add(
            self.reclaim
                .as_ref()
                .map_or(0, |reclaim| amount(reclaim, level)),
        );
        if level.available >= if was_due { goal } else { threshold } {
            return None;
        }
        let since = *self.met_since.insert(since.unwrap_or(now));
        self.due = now - since >= self.grace.unwrap_or_default();
        self.due.then_some(Breach {
            signal: self.signal,
            level,
            threshold,
            goal,
            grace: self.grace,
            new: !was_due,
        })
    }
}

fn amount(threshold: &Threshold, level: Level) -> u64 {
    threshold
        .of(level.capacity.try_into().unwrap_or(i64::MAX))
        .max(0) as u64
}

/// The conditions that the readings raise, and the breaches, the most urgent first.
pub fn observe(
    rules: &mut [Rule],
    readings: &Readings,
    now: Instant,
) -> (NodePressure, Vec<Breach>) {
    let (mut met, mut breaches) = (NodePressure::default(), Vec::new());
    for rule in rules {
        breaches.extend(rule.observe(readings.get(rule.signal), now));
        *met.of(rule.signal.resource()) |= rule.met_since.is_some();
    }
    breaches.sort_by_key(|breach| std::cmp::Reverse(breach.urgency()));
    (met, breaches)
}

/// Rules from lists of a signal and an amount or a percentage. Soft ones get 10 seconds.
#[cfg(test)]
pub fn rules(hard: &[(&str, &str)], soft: &[(&str, &str)], reclaim: &[(&str, &str)]) -> Vec<Rule> {
    let threshold = |text: &str| match text.strip_suffix('%') {
        Some(percent) => Threshold::Percentage(percent.parse().unwrap()),
        None => Threshold::Quantity(text.parse().unwrap()),
    };
    let map = |list: &[(&str, &str)]| {
        list.iter()
            .map(|(name, text)| (name.to_string(), threshold(text)))
            .collect()
    };
    let grace = &soft
        .iter()
        .map(|(name, _)| (name.to_string(), Duration::from_secs(10)))
        .collect();
    let (hard, soft, reclaim) = (&map(hard), &map(soft), &map(reclaim));
    Policy {
        hard,
        soft,
        grace,
        reclaim,
        pods_are_limited: true,
        pids_are_reserved: false,
    }
    .rules()
}

#[cfg(test)]
mod tests {
    use super::{Signal::*, *};

    /// For each second and amount available of 1000: whether a condition is raised, and whether a
    /// pod is to go.
    fn follow(mut rules: Vec<Rule>, signal: Signal, steps: &[(u64, u64)]) -> Vec<(bool, bool)> {
        let start = Instant::now();
        let step = |&(second, available)| {
            let readings = Readings::of(&[(signal, available, 1000)]);
            let (met, breaches) =
                observe(&mut rules, &readings, start + Duration::from_secs(second));
            (met != NodePressure::default(), !breaches.is_empty())
        };
        steps.iter().map(step).collect()
    }

    #[test]
    fn a_hard_threshold_is_due_at_once_and_until_the_minimum_is_reclaimed() {
        let rules = rules(
            &[("nodefs.available", "10%")],
            &[],
            &[("nodefs.available", "50")],
        );
        let seen = follow(
            rules,
            NodeBytes,
            &[(0, 100), (1, 99), (2, 149), (3, 150), (4, 120)],
        );
        assert_eq!(
            seen,
            [
                (false, false),
                (true, true),
                (true, true),
                (false, false),
                (false, false)
            ]
        );
    }

    #[test]
    fn a_soft_threshold_raises_its_condition_at_once_and_is_due_after_an_unbroken_grace() {
        let rules = rules(&[], &[("pid.available", "100")], &[("pid.available", "50")]);
        let seen = follow(
            rules,
            Pids,
            &[(0, 99), (9, 120), (10, 99), (19, 99), (20, 99), (21, 120)],
        );
        assert_eq!(
            seen,
            [
                (true, false),
                (false, false),
                (true, false),
                (true, false),
                (true, true),
                (true, true)
            ]
        );
    }

    #[test]
    fn only_the_hard_memory_threshold_holds_for_the_pods_cgroup_too() {
        let rules = rules(
            &[("memory.available", "100"), ("pid.available", "1")],
            &[("memory.available", "500")],
            &[],
        );
        assert!(rules.iter().all(|rule| rule.signal != PodsPids));
        assert_eq!(
            follow(rules, PodsMemory, &[(0, 400), (1, 99)]),
            [(false, false), (true, true)]
        );
    }

    #[test]
    fn hard_comes_before_soft_and_memory_before_disk() {
        let hard = [
            ("imagefs.inodesFree", "5"),
            ("memory.available", "5"),
            ("pid.available", "5"),
        ];
        let mut rules = rules(&hard, &[("memory.available", "9")], &[]);
        let readings = Readings::of(&[(ImageInodes, 1, 10), (Memory, 1, 10), (Pids, 1, 10)]);
        let start = Instant::now();
        observe(&mut rules, &readings, start);
        let (_, breaches) = observe(&mut rules, &readings, start + Duration::from_secs(10));
        let order: Vec<_> = breaches
            .iter()
            .map(|breach| (breach.signal, breach.threshold, breach.new))
            .collect();
        assert_eq!(
            order,
            [
                (Memory, 5, false),
                (Pids, 5, false),
                (ImageInodes, 5, false),
                (Memory, 9, true)
            ]
        );
    }

    #[test]
    fn a_disk_for_writable_layers_alone_has_the_thresholds_of_nodefs() {
        let rules = rules(
            &[("nodefs.available", "10%"), ("imagefs.available", "50%")],
            &[],
            &[],
        );
        assert_eq!(
            follow(rules, ContainerBytes, &[(0, 400), (1, 99)]),
            [(false, false), (true, true)]
        );
    }

    #[test]
    fn what_cannot_be_read_evicts_no_one() {
        let (mut rules, now) = (
            rules(&[("memory.available", "5")], &[], &[]),
            Instant::now(),
        );
        assert_eq!(
            observe(&mut rules, &Readings::of(&[(Memory, 1, 10)]), now)
                .1
                .len(),
            1
        );
        assert_eq!(
            observe(&mut rules, &Readings::default(), now),
            (NodePressure::default(), vec![])
        );
    }
}
