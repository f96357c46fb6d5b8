//! Which of a pod's actions are under way, and when those that failed may be tried again.

use std::time::Duration;

use plimsoll_api::Backoff;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Failure, plan::Action};
use crate::images::PULL_FAILED;

/// An action that succeeded and yet is asked for again waits this long, lest a confused runtime make us spin.
const REPEAT: Duration = Duration::from_millis(200);

/// What an action works on. Each takes one action at a time.
#[derive(Clone, Debug, PartialEq, Eq)]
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

    /// Whether it takes away what other actions may still be building on.
    fn needs_quiet(&self) -> bool {
        matches!(self, Self::RunSandbox { .. } | Self::StopSandbox { .. } | Self::Release | Self::Purge)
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
pub struct Slots(Vec<Slot>);

impl Slots {
    /// Returns the wanted actions that can begin now, and asks those under way that are in their way to give up.
    pub fn admit(&mut self, wanted: Vec<Action>, ending: bool, now: Instant) -> Vec<(Action, CancellationToken)> {
        for slot in &self.0 {
            let Some(running) = &slot.running else { continue };
            let target = slot.action.target();
            let replacement = wanted.iter().find(|action| action.target() == target);
            let superseded = match (&slot.action, replacement) {
                (_, Some(action)) => *action != slot.action,
                (Action::PostStart { .. } | Action::PreStop { .. }, None) => true,
                (Action::Start { .. } | Action::RunSandbox { .. }, None) => {
                    ending || wanted.iter().any(Action::needs_quiet)
                }
                _ => false,
            };
            if superseded {
                running.cancel();
            }
        }
        // A start that is held back for a moment by another keeps its back-off.
        let pending = |slot: &Slot| matches!(slot.action, Action::Start { .. }) && !ending && slot.failure.is_some();
        self.0.retain(|slot| {
            let same = wanted
                .iter()
                .find(|action| action.target() == slot.action.target())
                .map(|action| *action == slot.action);
            slot.running.is_some() || same.unwrap_or_else(|| pending(slot) && slot.retry_at.is_some_and(|at| at > now))
        });

        let mut begun = Vec::new();
        for action in wanted {
            if action.needs_quiet() && self.0.iter().any(|slot| slot.running.is_some()) {
                continue;
            }
            let index = self.0.iter().position(|slot| slot.action.target() == action.target()).unwrap_or_else(|| {
                self.0.push(Slot {
                    action: action.clone(),
                    running: None,
                    failure: None,
                    retry_at: None,
                    pauses: None,
                });
                self.0.len() - 1
            });
            let slot = &mut self.0[index];
            if slot.running.is_none() && slot.retry_at.is_none_or(|at| at <= now) {
                slot.retry_at = None;
                begun.push((action, slot.running.insert(CancellationToken::new()).clone()));
            }
        }
        self.0.shrink_to_fit();
        begun
    }

    pub fn finish(&mut self, action: &Action, failure: Option<Failure>, now: Instant) {
        let Some(slot) = self.0.iter_mut().find(|slot| slot.action == *action) else { return };
        let pause = match &failure {
            Some(failure) => {
                if slot.failure.as_ref().is_none_or(|(before, _)| before.reason != failure.reason) {
                    slot.pauses = None;
                }
                slot.pauses.get_or_insert_with(|| pauses(failure)).step()
            }
            None => REPEAT,
        };
        (slot.running, slot.retry_at, slot.failure) = (None, Some(now + pause), failure.map(|failure| (failure, now)));
    }

    /// Lets failed actions be tried at once, since something changed that may help. Registries are still spared.
    pub fn hurry(&mut self) {
        for slot in &mut self.0 {
            if slot.failure.as_ref().is_some_and(|(failure, _)| failure.reason != PULL_FAILED) {
                slot.retry_at = None;
            }
        }
    }

    /// Each action whose last try failed, with the cause and the time.
    pub fn failures(&self) -> impl Iterator<Item = (&Action, &Failure, Instant)> {
        self.0.iter().filter_map(|slot| slot.failure.as_ref().map(|(failure, at)| (&slot.action, failure, *at)))
    }

    pub fn next_retry(&self, now: Instant) -> Option<Instant> {
        self.0.iter().filter_map(|slot| slot.retry_at).filter(|at| *at > now).min()
    }
}

fn pauses(failure: &Failure) -> Backoff {
    match failure.reason {
        // These are kubelet's pauses. Shorter ones would use up a registry's rate limit sooner.
        PULL_FAILED => Backoff::without_jitter(Duration::from_secs(10), Duration::from_secs(300)),
        _ => Backoff::new(Duration::from_millis(250), Duration::from_secs(10)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_pull_waits_exactly_as_long_as_in_kubelet() {
        let mut pauses = pauses(&Failure::new(PULL_FAILED, String::new()));
        for seconds in [10, 20, 40, 80, 160, 300, 300] {
            assert_eq!(pauses.step(), Duration::from_secs(seconds));
        }
    }
}
