//! Tracks which of a pod's actions are under way, and when those that failed may be tried again.
//! It does no I/O.

use std::{collections::HashMap, time::Duration};

use plimsoll_base::Backoff;
use plimsoll_node_pod::after;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    images::ERR_IMAGE_PULL,
    pod::action::{Action, ActionFailure, ContainerStart},
};

/// An action that didn't fail and yet is asked for again waits ever longer, so that a confused
/// runtime can't make the worker spin.
const AFTER_SUCCESS: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
const AFTER_FAILURE: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
/// These are kubelet's delays. Shorter ones would use up a registry's rate limit sooner.
const AFTER_FAILED_PULL: Backoff =
    Backoff::without_jitter(Duration::from_secs(10), Duration::from_secs(300));
/// How many of a pod's containers are started at once. A pod with thousands must leave time for
/// other pods.
const MAX_CONCURRENT_STARTS: usize = 16;

/// What an action works on. Each target takes one action at a time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Target {
    Pod,
    Cgroup,
    /// A container's next run, by the container's name.
    NextRun(String),
    /// A sandbox or a run, by ID.
    Existing(String),
}

impl Target {
    fn of(action: &Action) -> Self {
        match action {
            Action::RunSandbox { .. } | Action::ReleaseResources | Action::RemoveFiles => Self::Pod,
            Action::Resize { .. } => Self::Cgroup,
            Action::StartContainer(start) => Self::NextRun(start.name.clone()),
            Action::StopSandbox { id }
            | Action::RemoveSandbox { id }
            | Action::RunPostStartHook { id, .. }
            | Action::RunPreStopHook { id, .. }
            | Action::StopContainer { id, .. }
            | Action::RemoveContainer { id, .. } => Self::Existing(id.clone()),
        }
    }
}

fn is_start(action: &Action) -> bool {
    matches!(action, Action::StartContainer(_))
}

/// Whether the action takes away what others may still be building on, so that it can begin only
/// while no other is under way.
fn is_exclusive(action: &Action) -> bool {
    matches!(
        action,
        Action::RunSandbox { .. }
            | Action::StopSandbox { .. }
            | Action::ReleaseResources
            | Action::RemoveFiles
    )
}

/// An action that is under way, or that has ended and may be asked for again.
struct TrackedAction {
    action: Action,
    /// Set while it is under way.
    cancel: Option<CancellationToken>,
    last_failure: Option<(ActionFailure, Instant)>,
    retry_at: Option<Instant>,
    back_off: Option<Backoff>,
}

impl TrackedAction {
    fn new(action: Action) -> Self {
        Self {
            action,
            cancel: None,
            last_failure: None,
            retry_at: None,
            back_off: None,
        }
    }

    fn is_backing_off(&self, now: Instant) -> bool {
        self.retry_at.is_some_and(|time| time > now)
    }

    fn failure_reason(&self) -> Option<&'static str> {
        self.last_failure
            .as_ref()
            .map(|(failure, _)| failure.reason)
    }
}

/// An action whose last try failed.
pub struct FailedAction<'a> {
    pub action: &'a Action,
    pub failure: &'a ActionFailure,
    pub failed_at: Instant,
}

impl<'a> FailedAction<'a> {
    pub fn as_start(&self) -> Option<&'a ContainerStart> {
        match self.action {
            Action::StartContainer(start) => Some(start),
            _ => None,
        }
    }
}

/// The actions of one pod.
#[derive(Default)]
pub struct ActionTracker(HashMap<Target, TrackedAction>);

impl ActionTracker {
    /// Returns those of the `wanted` actions that can begin now, which then count as under way.
    /// Asks the actions that are in their way to give up.
    pub fn begin(
        &mut self,
        wanted: Vec<Action>,
        is_terminating: bool,
        now: Instant,
    ) -> Vec<(Action, CancellationToken)> {
        self.drop_unwanted(&wanted, is_terminating, now);

        let under_way = || self.0.values().filter(|tracked| tracked.cancel.is_some());
        let mut is_busy = under_way().next().is_some();
        let mut starts = under_way()
            .filter(|tracked| is_start(&tracked.action))
            .count();
        let mut begun = Vec::new();
        for action in wanted {
            if (is_exclusive(&action) && is_busy)
                || (is_start(&action) && starts >= MAX_CONCURRENT_STARTS)
            {
                continue;
            }
            let tracked = (self.0.entry(Target::of(&action)))
                .or_insert_with(|| TrackedAction::new(action.clone()));
            if tracked.cancel.is_some() || tracked.is_backing_off(now) {
                continue;
            }
            let cancel = CancellationToken::new();
            tracked.cancel = Some(cancel.clone());
            tracked.retry_at = None;
            is_busy = true;
            starts = starts.saturating_add(is_start(&action).into());
            begun.push((action, cancel));
        }
        self.0.shrink_to_fit();
        begun
    }

    /// Forgets the ended actions that the plan no longer asks for, and cancels those under way that
    /// it has superseded.
    fn drop_unwanted(&mut self, wanted: &[Action], is_terminating: bool, now: Instant) {
        // In reverse, so that the first action on each target counts.
        let by_target: HashMap<_, _> = wanted
            .iter()
            .rev()
            .map(|action| (Target::of(action), action))
            .collect();
        let needs_quiet = is_terminating || wanted.iter().any(is_exclusive);
        self.0.retain(|target, tracked| {
            let is_same = by_target
                .get(target)
                .map(|action| **action == tracked.action);
            let Some(cancel) = &tracked.cancel else {
                // A failed start that waits a moment for another container keeps its back-off.
                let is_failed_start = is_start(&tracked.action) && tracked.last_failure.is_some();
                return is_same
                    .unwrap_or(is_failed_start && !is_terminating && tracked.is_backing_off(now));
            };
            let is_superseded = match (&tracked.action, is_same) {
                (_, Some(is_same)) => !is_same,
                (Action::RunPostStartHook { .. } | Action::RunPreStopHook { .. }, None) => true,
                (Action::StartContainer(_) | Action::RunSandbox { .. }, None) => needs_quiet,
                _ => false,
            };
            if is_superseded {
                cancel.cancel();
            }
            true
        });
    }

    /// Notes that an action has ended, and sets the time before which it isn't repeated.
    pub fn finish(&mut self, action: &Action, failure: Option<ActionFailure>, now: Instant) {
        let tracked = self.0.get_mut(&Target::of(action));
        let Some(tracked) = tracked.filter(|tracked| tracked.action == *action) else {
            return;
        };
        let reason = failure.as_ref().map(|failure| failure.reason);
        if tracked.failure_reason() != reason {
            tracked.back_off = None;
        }
        let delay = tracked
            .back_off
            .get_or_insert_with(|| back_off_for(reason))
            .step();
        tracked.cancel = None;
        tracked.retry_at = Some(after(now, delay));
        tracked.last_failure = failure.map(|failure| (failure, now));
    }

    /// Lets actions be tried again at once, because something has changed that may help. A failed
    /// pull still waits, to spare the registry.
    pub fn allow_retries(&mut self) {
        for tracked in self.0.values_mut() {
            if tracked.failure_reason() != Some(ERR_IMAGE_PULL) {
                tracked.retry_at = None;
            }
        }
    }

    pub fn failures(&self) -> impl Iterator<Item = FailedAction<'_>> {
        self.0.values().filter_map(|tracked| {
            let (failure, failed_at) = tracked.last_failure.as_ref()?;
            Some(FailedAction {
                action: &tracked.action,
                failure,
                failed_at: *failed_at,
            })
        })
    }

    pub fn next_retry(&self, now: Instant) -> Option<Instant> {
        let times = self.0.values().filter_map(|tracked| tracked.retry_at);
        times.filter(|time| *time > now).min()
    }
}

fn back_off_for(failure_reason: Option<&str>) -> Backoff {
    match failure_reason {
        None => AFTER_SUCCESS,
        Some(ERR_IMAGE_PULL) => AFTER_FAILED_PULL,
        Some(_) => AFTER_FAILURE,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_pull_waits_exactly_as_long_as_in_kubelet() {
        let mut back_off = back_off_for(Some(ERR_IMAGE_PULL));
        for seconds in [10, 20, 40, 80, 160, 300, 300] {
            assert_eq!(back_off.step(), Duration::from_secs(seconds));
        }
    }

    #[test]
    fn an_action_that_succeeds_to_no_effect_is_repeated_ever_more_slowly() {
        let mut tracker = ActionTracker::default();
        let action = Action::RemoveSandbox { id: "stuck".into() };
        let start = Instant::now();
        let mut now = start;
        for _ in 0..20 {
            assert_eq!(tracker.begin(vec![action.clone()], false, now).len(), 1);
            tracker.finish(&action, None, now);
            now = tracker.next_retry(now).unwrap();
        }
        assert!(now - start > Duration::from_secs(60));
    }

    #[test]
    fn only_so_many_containers_start_at_once() {
        let start = |name: i32| {
            Action::StartContainer(ContainerStart {
                name: name.to_string(),
                ..ContainerStart::default()
            })
        };
        let wanted = Vec::from_iter((0..10_000).map(start));
        let mut tracker = ActionTracker::default();
        let now = Instant::now();
        assert_eq!(
            tracker.begin(wanted.clone(), false, now).len(),
            MAX_CONCURRENT_STARTS
        );
        tracker.finish(&start(0), None, now);
        assert_eq!(tracker.begin(wanted, false, now).len(), 1);
    }
}
