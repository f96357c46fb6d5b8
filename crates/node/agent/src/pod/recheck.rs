//! When to ask the runtime again about a pod whose processes have ended: it records an exit a
//! little later, or much later if it is stuck. One schedule serves all of a pod's containers, so
//! waiting costs no more for many than for one.

use std::{collections::HashSet, time::Duration};

use plimsoll_base::Backoff;
use plimsoll_node_pod::after;
use tokio::time::Instant;

use super::observed::{Observed, State};

pub struct Recheck {
    /// The sandboxes and containers that may have ended, while the runtime says that they run.
    doubted: HashSet<String>,
    pauses: Backoff,
    due: Option<Instant>,
}

impl Default for Recheck {
    fn default() -> Self {
        let pauses = Backoff::new(Duration::from_millis(10), Duration::from_secs(1));
        Self {
            doubted: HashSet::new(),
            pauses,
            due: None,
        }
    }
}

impl Recheck {
    pub fn doubt(&mut self, id: String, now: Instant) {
        self.doubted.insert(id);
        self.pauses.reset();
        let soon = after(now, self.pauses.step());
        self.due = Some(self.due.map_or(soon, |due| due.min(soon)));
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    /// True once each time that a look has come due.
    pub fn take_due(&mut self, now: Instant) -> bool {
        self.due.take_if(|due| *due <= now).is_some()
    }

    /// Takes in what a look found, and sets the time of the next if one is needed.
    pub fn looked(&mut self, observed: &Observed, now: Instant) {
        let sandboxes = observed
            .sandboxes
            .iter()
            .filter(|sandbox| sandbox.ready)
            .map(|sandbox| &sandbox.id);
        let runs = observed
            .instances
            .iter()
            .filter(|run| run.state == State::Running)
            .map(|run| &run.id);
        self.doubted = sandboxes
            .chain(runs)
            .filter(|id| self.doubted.contains(*id))
            .cloned()
            .collect();
        if self.doubted.is_empty() {
            self.due = None;
        } else if self.due.is_none() {
            self.due = Some(after(now, self.pauses.step()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pod::observed::Instance;

    #[test]
    fn a_hundred_unrecorded_exits_cost_about_one_look_a_second_until_they_are_recorded() {
        let running = |id: i32| Instance {
            id: id.to_string(),
            state: State::Running,
            ..Instance::default()
        };
        let observed = Observed {
            instances: (0..100).map(running).collect(),
            ..Observed::default()
        };
        let (mut recheck, start, mut looks) = (Recheck::default(), Instant::now(), 0);
        observed
            .instances
            .iter()
            .for_each(|run| recheck.doubt(run.id.clone(), start));
        while let Some(now) = recheck
            .due()
            .filter(|due| *due < start + Duration::from_secs(100))
        {
            assert!(recheck.take_due(now) && !recheck.take_due(now));
            recheck.looked(&observed, now);
            looks += 1;
        }
        assert!((100..140).contains(&looks), "{looks}");
        recheck.looked(&Observed::default(), start);
        assert_eq!(recheck.due(), None);
    }
}
