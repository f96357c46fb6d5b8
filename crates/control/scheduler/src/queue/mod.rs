//! The scheduling queue. It alone records what a pending pod waits for, and it has
//! kube-scheduler's four parts:
//!
//! | Part | Its pods wait for |
//! |---|---|
//! | Gated | Their scheduling gates to be removed |
//! | Active | Their turn, by priority and then by arrival |
//! | Backoff | A delay to pass, after a binding has failed |
//! | Unschedulable | A change in the cluster that could make them fit |
//!
//! Unschedulable pods of one equivalence class form a group, so that one retry serves them all. A
//! change that could help activates only the group's first pod, and the next follows only if that
//! one found a node. So ten thousand waiting replicas cost as much as one.

mod backoff;
mod group;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;
use std::rc::Rc;
use std::time::Duration;

use plimsoll_base::Backoff;
use plimsoll_placement::QueueingHints;
use tokio::time::Instant;

use self::backoff::BackoffQueue;
pub(crate) use self::group::SchedulingFailure;
use self::group::{RetryTimer, UnschedulableGroup};

/// The least time between two retries of one group. Each group adds to it, which bounds the work
/// while the cluster changes all the time.
const MIN_RETRY_INTERVAL: Duration = Duration::from_millis(50);
const RETRY_INTERVAL_PER_GROUP: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug)]
pub(crate) struct QueueSettings {
    pub initial_backoff: Duration,
    pub max_backoff: Duration,
    /// A group is retried after this long even without a hint, in case a change was missed.
    pub max_unschedulable_duration: Duration,
}

/// Identifies a pending pod, and sorts in the order in which pods are scheduled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct QueueKey {
    pub priority: Reverse<i32>,
    /// The number of pods that this scheduler had seen when this one arrived.
    pub arrival: u64,
}

/// How many pods each part of the queue holds.
#[derive(Default)]
pub(crate) struct QueueLengths {
    pub active: usize,
    pub backoff: usize,
    pub unschedulable: usize,
    pub gated: usize,
}

/// `Class` is a pod's equivalence class, which the queue only compares.
pub(crate) struct SchedulingQueue<Class> {
    settings: QueueSettings,
    gated: BTreeSet<QueueKey>,
    active: BTreeSet<QueueKey>,
    backoff: BackoffQueue,
    /// The class of each unschedulable pod. A group's first pod stays here while it is active for a
    /// retry, so that the group moves on to its next pod when this one is removed.
    unschedulable: HashMap<QueueKey, Rc<Class>>,
    groups: HashMap<Rc<Class>, UnschedulableGroup>,
    retry_timers: BTreeMap<RetryTimer, Rc<Class>>,
    timers_created: u64,
    /// Includes the hints of all groups, so that other changes need no pass over them.
    awaited_hints: QueueingHints,
}

impl<Class: Eq + Hash> SchedulingQueue<Class> {
    pub fn new(settings: QueueSettings) -> Self {
        Self {
            settings,
            gated: BTreeSet::new(),
            active: BTreeSet::new(),
            backoff: BackoffQueue::default(),
            unschedulable: HashMap::new(),
            groups: HashMap::new(),
            retry_timers: BTreeMap::new(),
            timers_created: 0,
            awaited_hints: QueueingHints::NONE,
        }
    }

    /// Adds a new pod that has scheduling gates.
    pub fn add_gated(&mut self, key: QueueKey) {
        self.gated.insert(key);
    }

    /// Moves a pod to the active queue from wherever it is.
    pub fn activate(&mut self, key: QueueKey) {
        self.remove(key);
        self.active.insert(key);
    }

    /// Activates a pod if it is unschedulable, because the outcome may have changed. A pod that is
    /// gated, backing off or being bound stays as it is.
    pub fn retry(&mut self, key: QueueKey) {
        if self.unschedulable.contains_key(&key) {
            self.activate(key);
        }
    }

    /// Holds back a pod whose binding has failed this many times.
    pub fn add_backoff(&mut self, key: QueueKey, failures: u32, now: Instant) {
        let backoff =
            Backoff::without_jitter(self.settings.initial_backoff, self.settings.max_backoff);
        self.backoff
            .insert(key, now + backoff.after_failures(failures));
    }

    /// Takes the next pod to schedule. The caller must pass it on to [`Self::remove`],
    /// [`Self::join_group`] or [`Self::add_unschedulable`].
    pub fn pop(&mut self) -> Option<QueueKey> {
        self.active.pop_first()
    }

    /// Takes a pod whose backoff has ended. It is then in no part of the queue.
    pub fn pop_backoff(&mut self, now: Instant) -> Option<QueueKey> {
        self.backoff.pop_due(now)
    }

    pub fn has_active(&self) -> bool {
        !self.active.is_empty()
    }

    pub fn is_gated(&self, key: QueueKey) -> bool {
        self.gated.contains(&key)
    }

    pub fn is_backing_off(&self, key: QueueKey) -> bool {
        self.backoff.contains(key)
    }

    pub fn lengths(&self) -> QueueLengths {
        QueueLengths {
            active: self.active.len(),
            backoff: self.backoff.len(),
            unschedulable: self.unschedulable.len(),
            gated: self.gated.len(),
        }
    }

    /// When the next backoff ends or the next group is to be retried.
    pub fn next_deadline(&self) -> Option<Instant> {
        let next_retry = self.retry_timers.keys().next().map(|timer| timer.at);
        next_retry
            .into_iter()
            .chain(self.backoff.next_deadline())
            .min()
    }

    /// Removes a pod from every part. If its group is being retried, the next pod becomes active.
    pub fn remove(&mut self, key: QueueKey) {
        self.gated.remove(&key);
        self.active.remove(&key);
        self.backoff.remove(key);
        let Some(class) = self.unschedulable.remove(&key) else {
            return;
        };
        let Some(group) = self.groups.get_mut(&class) else {
            return;
        };
        group.pods.remove(&key);
        if group.pods.is_empty() {
            if let Some(timer) = group.retry_timer {
                self.retry_timers.remove(&timer);
            }
            self.groups.remove(&class);
        } else if group.is_being_retried() {
            self.active.extend(group.pods.first());
        }
    }

    /// If pods of this class are known not to fit, adds the pod to their group without an attempt,
    /// and returns the reason.
    pub fn join_group(&mut self, key: QueueKey, class: &Rc<Class>) -> Option<Rc<str>> {
        let (class, group) = self.groups.get_key_value(class)?;
        if group.is_being_retried() {
            return None;
        }
        let message = group.message.clone();
        // All pods of the group share the group's own copy of the class.
        let class = class.clone();
        self.move_to_group(key, &class);
        Some(message)
    }

    /// Records a failed attempt. Returns the pods for which the failure is to be reported: this one
    /// if it is new to its group, or the whole group if that is due for a report.
    pub fn add_unschedulable(
        &mut self,
        key: QueueKey,
        class: &Rc<Class>,
        failure: SchedulingFailure,
        now: Instant,
    ) -> Vec<QueueKey> {
        self.groups
            .entry(class.clone())
            .or_insert_with(|| UnschedulableGroup::new(failure.message.clone(), now));
        let is_new = self.move_to_group(key, class);
        let mut to_report = Vec::from_iter(is_new.then_some(key));
        let Some(group) = self.groups.get_mut(class) else {
            return to_report;
        };
        group.record_failure(&failure, now);
        if group.take_due_report(now) {
            to_report = group.pods.iter().copied().collect();
        }
        let resync_at = now + self.settings.max_unschedulable_duration;
        let sooner = failure.retry_at.into_iter().chain(group.postponed_report());
        let retry_at = sooner.fold(resync_at, Instant::min);
        self.awaited_hints.insert(failure.hints);
        self.set_retry_timer(class, retry_at);
        to_report
    }

    /// Returns whether the pod is new to the group.
    fn move_to_group(&mut self, key: QueueKey, class: &Rc<Class>) -> bool {
        if self.unschedulable.get(&key) == Some(class) {
            return false;
        }
        self.remove(key);
        self.unschedulable.insert(key, class.clone());
        let group = self.groups.get_mut(class);
        group.is_some_and(|group| group.pods.insert(key))
    }

    fn set_retry_timer(&mut self, class: &Rc<Class>, at: Instant) {
        let Some(group) = self.groups.get_mut(class) else {
            return;
        };
        self.timers_created += 1;
        let timer = RetryTimer {
            at,
            id: self.timers_created,
        };
        if let Some(old) = group.retry_timer.replace(timer) {
            self.retry_timers.remove(&old);
        }
        self.retry_timers.insert(timer, class.clone());
    }

    /// Brings forward the retries of the groups that these changes could help. Then activates the
    /// first pod of each group whose retry is due.
    pub fn flush_unschedulable(&mut self, changes: QueueingHints, now: Instant) {
        if changes.intersects(self.awaited_hints) {
            self.advance_retries(changes);
        }
        while let Some(timer) = self.retry_timers.first_entry()
            && timer.key().at <= now
        {
            if let Some(group) = self.groups.get_mut(&timer.remove()) {
                group.retry_timer = None;
                self.active.extend(group.pods.first());
            }
        }
    }

    fn advance_retries(&mut self, changes: QueueingHints) {
        let interval = MIN_RETRY_INTERVAL + RETRY_INTERVAL_PER_GROUP * self.groups.len() as u32;
        let interval = interval.min(self.settings.max_backoff);
        let mut new_times = Vec::new();
        self.awaited_hints = QueueingHints::NONE;
        for (class, group) in &mut self.groups {
            if !group.hints.intersects(changes) {
                self.awaited_hints.insert(group.hints);
                continue;
            }
            group.hints = QueueingHints::NONE;
            if let Some(timer) = group.retry_timer {
                new_times.push((class.clone(), timer.at.min(group.last_attempt + interval)));
            }
        }
        for (class, at) in new_times {
            self.set_retry_timer(&class, at);
        }
    }
}
