//! The keys that one controller has to reconcile. A key is in the queue at most once, and with at
//! most one worker at a time.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use plimsoll_base::Backoff;
use tokio::time::Instant;

use crate::cache::Key;

const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(60);
const RETRY: Backoff = Backoff::without_jitter(Duration::from_millis(20), LONGEST_RETRY_DELAY);
/// Memory for this many keys isn't worth giving back.
const KEPT_CAPACITY: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Queued,
    Processing,
    /// It is being processed, and was added again since that began.
    Dirty,
}

/// How often in a row a key has failed.
#[derive(Clone, Copy, Default)]
struct Failures {
    all: u32,
    /// Of the latest failures, those during which the key was added again.
    while_dirty: u32,
}

#[derive(Default)]
pub(super) struct WorkQueue {
    /// The keys that wait for a worker, in order.
    ready: VecDeque<Key>,
    states: HashMap<Key, State>,
    /// The keys to add later, by time. `due_times` has the same by key.
    delayed: BTreeSet<(Instant, Key)>,
    due_times: HashMap<Key, Instant>,
    failures: HashMap<Key, Failures>,
    /// The keys that aren't to be processed before these times.
    held_until: HashMap<Key, Instant>,
}

impl WorkQueue {
    pub fn add(&mut self, key: Key) {
        match self.states.get_mut(&key) {
            Some(State::Queued) => {}
            Some(state) => *state = State::Dirty,
            None => {
                self.states.insert(key.clone(), State::Queued);
                self.ready.push_back(key);
            }
        }
    }

    /// Adds the key at this time. Of several times for one key, the earliest holds.
    pub fn add_at(&mut self, key: Key, at: Instant) {
        if self.due_times.get(&key).is_none_or(|set| at < *set) {
            self.cancel_delay(&key);
            self.due_times.insert(key.clone(), at);
            self.delayed.insert((at, key));
        }
    }

    /// Keeps the key from being processed before `until`, however early it is added.
    pub fn hold_until(&mut self, key: Key, until: Instant) {
        let end = self.held_until.entry(key).or_insert(until);
        *end = until.max(*end);
    }

    pub fn cancel_delay(&mut self, key: &Key) {
        if let Some((key, at)) = self.due_times.remove_entry(key) {
            self.delayed.remove(&(at, key));
        }
    }

    /// The next key to process. This cancels any later time at which it was to be added.
    pub fn pop(&mut self, now: Instant) -> Option<Key> {
        while let Some((_, key)) = self.delayed.first().filter(|(at, _)| *at <= now).cloned() {
            self.cancel_delay(&key);
            self.add(key);
        }
        loop {
            let key = self.ready.pop_front()?;
            if let Some(until) = self
                .held_until
                .get(&key)
                .copied()
                .filter(|until| now < *until)
            {
                self.states.remove(&key);
                self.add_at(key, until);
                continue;
            }
            self.held_until.remove(&key);
            self.cancel_delay(&key);
            self.states.insert(key.clone(), State::Processing);
            return Some(key);
        }
    }

    /// Ends the processing of a key. Returns how often in a row it has failed.
    pub fn finish(&mut self, key: Key, has_failed: bool, now: Instant) -> u32 {
        let is_dirty = self.states.remove(&key) == Some(State::Dirty);
        let earlier = self.failures.remove(&key).unwrap_or_default();
        if !has_failed {
            if is_dirty {
                self.add(key);
            }
            return 0;
        }
        let all = earlier.all.saturating_add(1);
        // A change during the failure may have cured it, so the key is soon tried again. But its own
        // writes may be what made it dirty, so that delay grows too.
        let while_dirty = if is_dirty {
            earlier.while_dirty.saturating_add(1)
        } else {
            0
        };
        let delay = RETRY.after_failures(if is_dirty { while_dirty } else { all });
        self.failures
            .insert(key.clone(), Failures { all, while_dirty });
        self.add_at(key, now + delay);
        all
    }

    /// Gives back the memory that a burst took, once it is over.
    pub fn shrink(&mut self) {
        if self.states.is_empty() && self.states.capacity() > KEPT_CAPACITY {
            self.ready.shrink_to_fit();
            self.states.shrink_to_fit();
            self.due_times.shrink_to_fit();
            self.failures.shrink_to_fit();
            self.held_until.shrink_to_fit();
        }
    }

    pub fn depth(&self) -> usize {
        self.ready.len()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.delayed.first().map(|(at, _)| *at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_runs_once_at_a_time_and_again_if_it_changed_or_failed() {
        let mut queue = WorkQueue::default();
        let key = Key::new("a", "b");
        let now = Instant::now();
        (0..3).for_each(|_| queue.add(key.clone()));
        assert_eq!(queue.pop(now), Some(key.clone()));
        queue.add(key.clone());
        assert_eq!(queue.pop(now), None);
        queue.finish(key.clone(), false, now);
        for failures in 1..20 {
            assert_eq!(queue.pop(now + LONGEST_RETRY_DELAY), Some(key.clone()));
            assert_eq!(
                (queue.finish(key.clone(), true, now), queue.pop(now)),
                (failures, None)
            );
        }
        assert_eq!(queue.next_due(), Some(now + LONGEST_RETRY_DELAY));
    }

    #[test]
    fn one_reconcile_serves_all_the_changes_during_a_hold_and_other_keys_go_on() {
        let mut queue = WorkQueue::default();
        let large = Key::new("a", "large");
        let small = Key::new("a", "small");
        let now = Instant::now();
        let until = now + Duration::from_secs(1);
        queue.hold_until(large.clone(), until);
        for _ in 0..3 {
            [&large, &small]
                .into_iter()
                .for_each(|key| queue.add(key.clone()));
            assert_eq!(
                [queue.pop(now), queue.pop(now)],
                [Some(small.clone()), None]
            );
            queue.finish(small.clone(), false, now);
        }
        assert_eq!(queue.next_due(), Some(until));
        assert_eq!([queue.pop(until), queue.pop(until)], [Some(large), None]);
        assert!(queue.held_until.is_empty());
    }

    #[test]
    fn the_memory_for_a_burst_is_given_back() {
        let mut queue = WorkQueue::default();
        let now = Instant::now();
        (0..10_000).for_each(|number| queue.add(Key::new("a", &number.to_string())));
        while let Some(key) = queue.pop(now) {
            queue.finish(key, false, now);
            queue.shrink();
        }
        assert_eq!(queue.ready.capacity() + queue.states.capacity(), 0);
    }

    #[test]
    fn a_change_during_a_failure_is_not_held_back_by_earlier_failures() {
        let mut queue = WorkQueue::default();
        let key = Key::new("a", "b");
        let now = Instant::now();
        let mut fail = |changes: bool| {
            queue.add(key.clone());
            queue.pop(now);
            if changes {
                queue.add(key.clone());
            }
            queue.finish(key.clone(), true, now);
            queue.next_due().unwrap() - now
        };
        assert_eq!(
            (0..20).map(|_| fail(false)).max(),
            Some(LONGEST_RETRY_DELAY)
        );
        assert_eq!(fail(true), RETRY.after_failures(1));
        assert_eq!((0..20).map(|_| fail(true)).max(), Some(LONGEST_RETRY_DELAY));
    }
}
