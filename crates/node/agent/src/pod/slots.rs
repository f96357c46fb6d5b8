//! Which of a pod's actions are under way, and when those that failed may be tried again.

use std::{collections::HashMap, time::Duration};

use plimsoll_base::Backoff;
use plimsoll_node_pod::after;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Failure, plan::Action};
use crate::images::ERR_IMAGE_PULL;

/// An action that didn't fail and yet is asked for again waits ever longer, lest a confused runtime
/// make us spin.
const REPEAT: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
/// How many of a pod's containers are started at once. One with thousands must leave time for other
/// pods.
const MOST_STARTS: usize = 16;

/// What an action works on. Each takes one action at a time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Pod,
    Cgroup,
    /// A container's next run, by name.
    Next(String),
    /// A sandbox or a run, by ID.
    Existing(String),
}

impl Action {
    pub fn target(&self) -> Target {
        match self {
            Self::RunSandbox { .. } | Self::Release | Self::Purge => Target::Pod,
            Self::Resize { .. } => Target::Cgroup,
            Self::Start { name, .. } => Target::Next(name.clone()),
            Self::StopSandbox { id }
            | Self::RemoveSandbox { id }
            | Self::PostStart { id, .. }
            | Self::PreStop { id, .. }
            | Self::Stop { id, .. }
            | Self::Remove { id, .. } => Target::Existing(id.clone()),
        }
    }

    fn is_start(&self) -> bool {
        matches!(self, Self::Start { .. })
    }

    /// Whether it takes away what other actions may still be building on.
    fn needs_quiet(&self) -> bool {
        matches!(
            self,
            Self::RunSandbox { .. } | Self::StopSandbox { .. } | Self::Release | Self::Purge
        )
    }
}

struct Slot {
    action: Action,
    running: Option<CancellationToken>,
    failure: Option<(Failure, Instant)>,
    retry_at: Option<Instant>,
    pauses: Option<Backoff>,
}

#[derive(Default)]
pub struct Slots(HashMap<Target, Slot>);

impl Slots {
    /// Returns the wanted actions that can begin now, and asks those under way that are in their
    /// way to give up.
    pub fn admit(
        &mut self,
        wanted: Vec<Action>,
        ending: bool,
        now: Instant,
    ) -> Vec<(Action, CancellationToken)> {
        let by_target: HashMap<_, _> = wanted
            .iter()
            .rev()
            .map(|action| (action.target(), action))
            .collect();
        let is_clearing = ending || wanted.iter().any(Action::needs_quiet);
        self.0.retain(|target, slot| {
            let same = by_target.get(target).map(|action| **action == slot.action);
            let Some(running) = &slot.running else {
                // A start that is held back for a moment by another keeps its back-off.
                let has_failed = slot.action.is_start() && !ending && slot.failure.is_some();
                return same.unwrap_or(has_failed && slot.retry_at.is_some_and(|at| at > now));
            };
            let superseded = match (&slot.action, same) {
                (_, Some(same)) => !same,
                (Action::PostStart { .. } | Action::PreStop { .. }, None) => true,
                (Action::Start { .. } | Action::RunSandbox { .. }, None) => is_clearing,
                _ => false,
            };
            if superseded {
                running.cancel();
            }
            true
        });

        let under_way = || self.0.values().filter(|slot| slot.running.is_some());
        let is_busy = under_way().next().is_some();
        let mut starts = under_way().filter(|slot| slot.action.is_start()).count();
        let mut begun = Vec::new();
        for action in wanted {
            if action.needs_quiet() && (is_busy || !begun.is_empty())
                || action.is_start() && starts >= MOST_STARTS
            {
                continue;
            }
            let new = || Slot {
                action: action.clone(),
                running: None,
                failure: None,
                retry_at: None,
                pauses: None,
            };
            let slot = self.0.entry(action.target()).or_insert_with(new);
            if slot.running.is_none() && slot.retry_at.is_none_or(|at| at <= now) {
                slot.retry_at = None;
                starts = starts.saturating_add(action.is_start().into());
                begun.push((
                    action,
                    slot.running.insert(CancellationToken::new()).clone(),
                ));
            }
        }
        self.0.shrink_to_fit();
        begun
    }

    pub fn finish(&mut self, action: &Action, failure: Option<Failure>, now: Instant) {
        let Some(slot) = self
            .0
            .get_mut(&action.target())
            .filter(|slot| slot.action == *action)
        else {
            return;
        };
        if slot.failure.as_ref().map(|(before, _)| before.reason)
            != failure.as_ref().map(|failure| failure.reason)
        {
            slot.pauses = None;
        }
        let pause = slot
            .pauses
            .get_or_insert_with(|| failure.as_ref().map_or(REPEAT, pauses))
            .step();
        (slot.running, slot.retry_at) = (None, Some(after(now, pause)));
        slot.failure = failure.map(|failure| (failure, now));
    }

    /// Lets actions be tried again at once, since something changed that may help. Registries are
    /// still spared.
    pub fn hurry(&mut self) {
        for slot in self.0.values_mut() {
            if slot
                .failure
                .as_ref()
                .is_none_or(|(failure, _)| failure.reason != ERR_IMAGE_PULL)
            {
                slot.retry_at = None;
            }
        }
    }

    /// Each action whose last try failed, with the cause and the time.
    pub fn failures(&self) -> impl Iterator<Item = (&Action, &Failure, Instant)> {
        self.0.values().filter_map(|slot| {
            slot.failure
                .as_ref()
                .map(|(failure, at)| (&slot.action, failure, *at))
        })
    }

    pub fn next_retry(&self, now: Instant) -> Option<Instant> {
        self.0
            .values()
            .filter_map(|slot| slot.retry_at)
            .filter(|at| *at > now)
            .min()
    }
}

fn pauses(failure: &Failure) -> Backoff {
    match failure.reason {
        // These are kubelet's pauses. Shorter ones would use up a registry's rate limit sooner.
        ERR_IMAGE_PULL => {
            Backoff::without_jitter(Duration::from_secs(10), Duration::from_secs(300))
        }
        _ => Backoff::new(Duration::from_millis(250), Duration::from_secs(10)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_pull_waits_exactly_as_long_as_in_kubelet() {
        let mut pauses = pauses(&Failure::new(ERR_IMAGE_PULL, String::new()));
        for seconds in [10, 20, 40, 80, 160, 300, 300] {
            assert_eq!(pauses.step(), Duration::from_secs(seconds));
        }
    }

    #[test]
    fn an_action_that_succeeds_to_no_effect_is_repeated_ever_more_slowly() {
        let (mut slots, start) = (Slots::default(), Instant::now());
        let (action, mut now) = (Action::RemoveSandbox { id: "stuck".into() }, start);
        for _ in 0..20 {
            assert_eq!(slots.admit(vec![action.clone()], false, now).len(), 1);
            slots.finish(&action, None, now);
            now = slots.next_retry(now).unwrap();
        }
        assert!(now - start > Duration::from_secs(60));
    }

    #[test]
    fn only_so_many_containers_start_at_once() {
        let start = |name: i32| Action::Start {
            name: name.to_string(),
            image: "".into(),
            attempt: 0,
            crashes: 0,
            created: None,
        };
        let (mut slots, now, wanted) = (
            Slots::default(),
            Instant::now(),
            Vec::from_iter((0..10_000).map(start)),
        );
        assert_eq!(slots.admit(wanted.clone(), false, now).len(), MOST_STARTS);
        slots.finish(&start(0), None, now);
        assert_eq!(slots.admit(wanted, false, now).len(), 1);
    }
}
