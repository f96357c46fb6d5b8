//! Decides which eviction thresholds are met, and which of those call for an eviction.

use std::{collections::BTreeMap, time::Duration};

use plimsoll_node_config::Threshold;
use tokio::time::Instant;

use super::{
    pressure::NodePressure,
    signal::{Observation, Observations, Signal, StarvedResource},
};

/// The configured thresholds, grace periods and minimum reclaims, each by the name of a signal.
pub struct ThresholdConfig<'a> {
    pub hard: &'a BTreeMap<String, Threshold>,
    pub soft: &'a BTreeMap<String, Threshold>,
    pub grace: &'a BTreeMap<String, Duration>,
    pub reclaim: &'a BTreeMap<String, Threshold>,
    /// Whether allocatable is enforced on the pods' cgroup.
    pub pods_are_limited: bool,
    pub pids_are_reserved: bool,
}

/// One threshold, and since when it has been met.
#[derive(Clone, Debug)]
pub struct ThresholdState {
    pub signal: Signal,
    threshold: Threshold,
    reclaim: Option<Threshold>,
    /// `None` for a hard threshold.
    grace: Option<Duration>,
    met_since: Option<Instant>,
    /// Whether the threshold called for an eviction at the last observation.
    due: bool,
}

/// A threshold that has been met for its whole grace period, and so calls for an eviction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MetThreshold {
    pub signal: Signal,
    pub observation: Observation,
    pub threshold: u64,
    /// The threshold plus the minimum reclaim. Reclaiming goes on until this much is available.
    pub goal: u64,
    /// How long a soft threshold had to be met.
    pub grace: Option<Duration>,
    /// Whether it didn't call for an eviction at the observation before.
    pub new: bool,
}

/// Orders shortages: hard thresholds are more urgent than soft ones, and then the resource decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Urgency {
    pub is_hard: bool,
    pub resource: StarvedResource,
}

impl MetThreshold {
    pub fn urgency(&self) -> Urgency {
        Urgency {
            is_hard: self.grace.is_none(),
            resource: self.signal.resource(),
        }
    }
}

impl ThresholdConfig<'_> {
    /// Lists every threshold that applies, none of them met yet.
    pub fn states(&self) -> Vec<ThresholdState> {
        let mut states = Vec::new();
        let limits_pods_pids = self.pods_are_limited && self.pids_are_reserved;
        for signal in Signal::ALL {
            if signal == Signal::AllocatablePidAvailable && !limits_pods_pids {
                continue;
            }
            states.extend(self.hard_threshold(signal, signal.config_name()));
            states.extend(self.soft_threshold(signal, signal.config_name()));
        }
        // As in kubelet, the hard memory threshold applies to the pods' cgroup too.
        if self.pods_are_limited {
            let name = Signal::MemoryAvailable.name();
            states.extend(self.hard_threshold(Signal::AllocatableMemoryAvailable, name));
        }
        states
    }

    fn hard_threshold(&self, signal: Signal, name: &str) -> Option<ThresholdState> {
        Some(self.state(signal, name, self.hard.get(name)?, None))
    }

    fn soft_threshold(&self, signal: Signal, name: &str) -> Option<ThresholdState> {
        let grace = self.grace.get(name).copied().unwrap_or_default();
        Some(self.state(signal, name, self.soft.get(name)?, Some(grace)))
    }

    fn state(
        &self,
        signal: Signal,
        name: &str,
        threshold: &Threshold,
        grace: Option<Duration>,
    ) -> ThresholdState {
        ThresholdState {
            signal,
            threshold: threshold.clone(),
            reclaim: self.reclaim.get(name).cloned(),
            grace,
            met_since: None,
            due: false,
        }
    }
}

impl ThresholdState {
    /// The least amount that must stay available.
    pub fn threshold(&self, observation: Observation) -> u64 {
        amount(&self.threshold, observation)
    }

    fn observe(&mut self, observation: Option<Observation>, now: Instant) -> Option<MetThreshold> {
        let was_due = std::mem::take(&mut self.due);
        let since = self.met_since.take();
        let observation = observation?;
        let threshold = self.threshold(observation);
        let min_reclaim = self
            .reclaim
            .as_ref()
            .map_or(0, |reclaim| amount(reclaim, observation));
        let goal = threshold.saturating_add(min_reclaim);
        let enough = if was_due { goal } else { threshold };
        if observation.available >= enough {
            return None;
        }
        let since = *self.met_since.insert(since.unwrap_or(now));
        self.due = now - since >= self.grace.unwrap_or_default();
        self.due.then_some(MetThreshold {
            signal: self.signal,
            observation,
            threshold,
            goal,
            grace: self.grace,
            new: !was_due,
        })
    }
}

fn amount(threshold: &Threshold, observation: Observation) -> u64 {
    threshold
        .of(observation.capacity.try_into().unwrap_or(i64::MAX))
        .max(0) as u64
}

/// Updates every threshold with new observations. Returns the conditions that have a threshold met,
/// and the thresholds that call for an eviction, the most urgent first.
pub fn observe(
    states: &mut [ThresholdState],
    observations: &Observations,
    now: Instant,
) -> (NodePressure, Vec<MetThreshold>) {
    let mut pressure = NodePressure::default();
    let mut met_thresholds = Vec::new();
    for state in states {
        met_thresholds.extend(state.observe(observations.get(state.signal), now));
        *pressure.condition_mut(state.signal.resource()) |= state.met_since.is_some();
    }
    met_thresholds.sort_by_key(|met| std::cmp::Reverse(met.urgency()));
    (pressure, met_thresholds)
}

/// Builds thresholds from signal names and amounts. Soft ones get a grace period of 10 seconds.
#[cfg(test)]
pub fn states(
    hard: &[(&str, &str)],
    soft: &[(&str, &str)],
    reclaim: &[(&str, &str)],
) -> Vec<ThresholdState> {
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
    ThresholdConfig {
        hard: &map(hard),
        soft: &map(soft),
        grace,
        reclaim: &map(reclaim),
        pods_are_limited: true,
        pids_are_reserved: false,
    }
    .states()
}

#[cfg(test)]
mod tests {
    use super::{Signal::*, *};

    /// Each step is a second and the amount available of 1000. Returns, for each, whether a
    /// condition is raised and whether a pod is to be evicted.
    fn follow(
        mut states: Vec<ThresholdState>,
        signal: Signal,
        steps: &[(u64, u64)],
    ) -> Vec<(bool, bool)> {
        let start = Instant::now();
        let step = |&(second, available)| {
            let observations = Observations::of(&[(signal, available, 1000)]);
            let (met, met_thresholds) = observe(
                &mut states,
                &observations,
                start + Duration::from_secs(second),
            );
            (met != NodePressure::default(), !met_thresholds.is_empty())
        };
        steps.iter().map(step).collect()
    }

    #[test]
    fn a_hard_threshold_is_due_at_once_and_until_the_minimum_is_reclaimed() {
        let states = states(
            &[("nodefs.available", "10%")],
            &[],
            &[("nodefs.available", "50")],
        );
        let seen = follow(
            states,
            NodeFsAvailable,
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
        let states = states(&[], &[("pid.available", "100")], &[("pid.available", "50")]);
        let seen = follow(
            states,
            PidAvailable,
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
        let states = states(
            &[("memory.available", "100"), ("pid.available", "1")],
            &[("memory.available", "500")],
            &[],
        );
        assert!(
            states
                .iter()
                .all(|state| state.signal != AllocatablePidAvailable)
        );
        assert_eq!(
            follow(states, AllocatableMemoryAvailable, &[(0, 400), (1, 99)]),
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
        let mut states = states(&hard, &[("memory.available", "9")], &[]);
        let observations = Observations::of(&[
            (ImageFsInodesFree, 1, 10),
            (MemoryAvailable, 1, 10),
            (PidAvailable, 1, 10),
        ]);
        let start = Instant::now();
        observe(&mut states, &observations, start);
        let (_, met_thresholds) =
            observe(&mut states, &observations, start + Duration::from_secs(10));
        let order: Vec<_> = met_thresholds
            .iter()
            .map(|met| (met.signal, met.threshold, met.new))
            .collect();
        assert_eq!(
            order,
            [
                (MemoryAvailable, 5, false),
                (PidAvailable, 5, false),
                (ImageFsInodesFree, 5, false),
                (MemoryAvailable, 9, true)
            ]
        );
    }

    #[test]
    fn a_disk_for_writable_layers_alone_has_the_thresholds_of_nodefs() {
        let states = states(
            &[("nodefs.available", "10%"), ("imagefs.available", "50%")],
            &[],
            &[],
        );
        assert_eq!(
            follow(states, ContainerFsAvailable, &[(0, 400), (1, 99)]),
            [(false, false), (true, true)]
        );
    }

    #[test]
    fn what_cannot_be_read_evicts_no_one() {
        let mut states = states(&[("memory.available", "5")], &[], &[]);
        let now = Instant::now();
        let (_, met_thresholds) = observe(
            &mut states,
            &Observations::of(&[(MemoryAvailable, 1, 10)]),
            now,
        );
        assert_eq!(met_thresholds.len(), 1);
        assert_eq!(
            observe(&mut states, &Observations::default(), now),
            (NodePressure::default(), vec![])
        );
    }
}
