//! Decides when a pod must be observed again. It does no I/O.
//!
//! The kernel tells of an exit before the runtime has recorded it, and long before if the runtime
//! is stuck. So after an exit, the pod is observed ever less often until the runtime agrees. One
//! schedule serves all of a pod's containers, so waiting costs no more for many than for one.

use std::{collections::HashSet, time::Duration};

use plimsoll_base::Backoff;
use plimsoll_node_pod::after;
use tokio::time::Instant;

use crate::pod::observed::{ContainerRunState, ObservedPod};

const AFTER_EXIT: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(1));
const AFTER_ERROR: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));

pub struct ObservationSchedule {
    is_stale: bool,
    /// The IDs of the sandboxes and containers that may have ended, while the runtime says that
    /// they run.
    unconfirmed_exits: HashSet<String>,
    recheck_at: Option<Instant>,
    recheck_back_off: Backoff,
    error_back_off: Backoff,
}

impl Default for ObservationSchedule {
    fn default() -> Self {
        Self {
            is_stale: true,
            unconfirmed_exits: HashSet::new(),
            recheck_at: None,
            recheck_back_off: AFTER_EXIT,
            error_back_off: AFTER_ERROR,
        }
    }
}

impl ObservationSchedule {
    /// Whether the last observation may be out of date. No plan is made from a stale one.
    pub fn is_stale(&self) -> bool {
        self.is_stale
    }

    pub fn mark_stale(&mut self) {
        self.is_stale = true;
    }

    /// Notes that the process of the sandbox or container `id` may have ended.
    pub fn expect_exit(&mut self, id: String, now: Instant) {
        self.unconfirmed_exits.insert(id);
        self.recheck_back_off.reset();
        let soon = after(now, self.recheck_back_off.step());
        self.recheck_at = Some(self.recheck_at.map_or(soon, |due| due.min(soon)));
    }

    /// When the observation turns stale, if an exit is unconfirmed.
    pub fn recheck_at(&self) -> Option<Instant> {
        self.recheck_at
    }

    /// Marks the observation stale if a recheck has come due.
    pub fn advance_to(&mut self, now: Instant) {
        self.is_stale |= self.recheck_at.take_if(|due| *due <= now).is_some();
    }

    /// Takes in an observation, and sets the time of the next if an exit is still unconfirmed.
    pub fn record_success(&mut self, observed: &ObservedPod, now: Instant) {
        self.is_stale = false;
        self.error_back_off.reset();
        let sandboxes = observed.sandboxes.iter().filter(|sandbox| sandbox.ready);
        let runs = observed
            .runs
            .iter()
            .filter(|run| run.state == ContainerRunState::Running);
        let running = sandboxes
            .map(|sandbox| &sandbox.id)
            .chain(runs.map(|run| &run.id));
        self.unconfirmed_exits = running
            .filter(|id| self.unconfirmed_exits.contains(*id))
            .cloned()
            .collect();
        if self.unconfirmed_exits.is_empty() {
            self.recheck_at = None;
        } else if self.recheck_at.is_none() {
            self.recheck_at = Some(after(now, self.recheck_back_off.step()));
        }
    }

    /// Returns when to try again after the runtime couldn't be asked.
    pub fn record_error(&mut self, now: Instant) -> Instant {
        after(now, self.error_back_off.step())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pod::observed::ContainerRun;

    #[test]
    fn a_hundred_unrecorded_exits_cost_about_one_observation_a_second_until_they_are_recorded() {
        let running = |id: i32| ContainerRun {
            id: id.to_string(),
            state: ContainerRunState::Running,
            ..ContainerRun::default()
        };
        let observed = ObservedPod {
            runs: (0..100).map(running).collect(),
            ..ObservedPod::default()
        };
        let start = Instant::now();
        let end = start + Duration::from_secs(100);
        let mut schedule = ObservationSchedule::default();
        schedule.record_success(&observed, start);
        for run in &observed.runs {
            schedule.expect_exit(run.id.clone(), start);
        }
        let mut observations = 0;
        while let Some(now) = schedule.recheck_at().filter(|due| *due < end) {
            assert!(!schedule.is_stale());
            schedule.advance_to(now);
            assert!(schedule.is_stale() && schedule.recheck_at().is_none());
            schedule.record_success(&observed, now);
            observations += 1;
        }
        assert!((100..140).contains(&observations), "{observations}");
        schedule.record_success(&ObservedPod::default(), start);
        assert_eq!(schedule.recheck_at(), None);
    }
}
