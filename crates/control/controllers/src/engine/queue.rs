//! The keys that one controller has to look at. A key is in it once, and with one worker at a time.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::Key;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Room for this many keys isn't worth giving back.
const KEPT_ROOM: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Waiting,
    Running,
    /// And changed since it began.
    Stale,
}

#[derive(Default)]
pub(super) struct Queue {
    line: VecDeque<Key>,
    states: HashMap<Key, State>,
    alarms: BTreeSet<(Instant, Key)>,
    alarm_of: HashMap<Key, Instant>,
    failures: HashMap<Key, u32>,
    /// The keys that aren't to be taken before these times.
    rests: HashMap<Key, Instant>,
}

impl Queue {
    pub fn add(&mut self, key: Key) {
        match self.states.get_mut(&key) {
            Some(State::Waiting) => {}
            Some(state) => *state = State::Stale,
            None => {
                self.states.insert(key.clone(), State::Waiting);
                self.line.push_back(key);
            }
        }
    }

    /// Of several times, the earliest holds.
    pub fn add_at(&mut self, key: Key, at: Instant) {
        if self.alarm_of.get(&key).is_none_or(|set| at < *set) {
            self.cancel_alarm(&key);
            self.alarm_of.insert(key.clone(), at);
            self.alarms.insert((at, key));
        }
    }

    /// Whatever wakes the key before `until` has it taken only then.
    pub fn rest(&mut self, key: Key, until: Instant) {
        let end = self.rests.entry(key).or_insert(until);
        *end = until.max(*end);
    }

    fn cancel_alarm(&mut self, key: &Key) {
        self.alarm_of
            .remove_entry(key)
            .map(|(key, at)| self.alarms.remove(&(at, key)));
    }

    /// A look ends the key's alarm, so each look sets the next one that it needs.
    pub fn take(&mut self, now: Instant) -> Option<Key> {
        while let Some((_, key)) = self.alarms.first().filter(|(at, _)| *at <= now).cloned() {
            self.cancel_alarm(&key);
            self.add(key);
        }
        loop {
            let key = self.line.pop_front()?;
            if let Some(until) = self.rests.get(&key).copied().filter(|until| now < *until) {
                self.states.remove(&key);
                self.add_at(key, until);
                continue;
            }
            self.rests.remove(&key);
            self.cancel_alarm(&key);
            self.states.insert(key.clone(), State::Running);
            return Some(key);
        }
    }

    /// Returns how often in a row the key has failed.
    pub fn finish(&mut self, key: Key, has_failed: bool, now: Instant) -> u32 {
        let is_stale = self.states.remove(&key) == Some(State::Stale);
        let failures = if has_failed {
            self.failures
                .get(&key)
                .map_or(1, |count| count.saturating_add(1))
        } else {
            0
        };
        self.failures.remove(&key);
        if has_failed {
            self.failures.insert(key.clone(), failures);
            // Its own writes may be what made it stale, so that is no reason to hurry.
            self.add_at(
                key,
                now + (FIRST_PAUSE * (1 << failures.min(16))).min(LONGEST_PAUSE),
            );
        } else if is_stale {
            self.add(key);
        }
        failures
    }

    /// Gives back the room that a burst took, once it is over.
    pub fn shrink(&mut self) {
        if self.states.is_empty() && self.states.capacity() > KEPT_ROOM {
            self.line.shrink_to_fit();
            self.states.shrink_to_fit();
            self.alarm_of.shrink_to_fit();
            self.failures.shrink_to_fit();
            self.rests.shrink_to_fit();
        }
    }

    pub fn depth(&self) -> usize {
        self.line.len()
    }

    pub fn next_alarm(&self) -> Option<Instant> {
        self.alarms.first().map(|(at, _)| *at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_runs_once_at_a_time_and_again_if_it_changed_or_failed() {
        let (mut queue, key, now) = (Queue::default(), Key::new("a", "b"), Instant::now());
        (0..3).for_each(|_| queue.add(key.clone()));
        assert_eq!(queue.take(now), Some(key.clone()));
        queue.add(key.clone());
        assert_eq!(queue.take(now), None);
        queue.finish(key.clone(), false, now);
        for failures in 1..20 {
            assert_eq!(queue.take(now + LONGEST_PAUSE), Some(key.clone()));
            assert_eq!(
                (queue.finish(key.clone(), true, now), queue.take(now)),
                (failures, None)
            );
        }
        assert_eq!(queue.next_alarm(), Some(now + LONGEST_PAUSE));
    }

    #[test]
    fn one_look_serves_all_the_changes_during_a_rest_and_other_keys_go_on() {
        let (mut queue, [large, small], now) = (
            Queue::default(),
            ["large", "small"].map(|name| Key::new("a", name)),
            Instant::now(),
        );
        let until = now + Duration::from_secs(1);
        queue.rest(large.clone(), until);
        for _ in 0..3 {
            [&large, &small]
                .into_iter()
                .for_each(|key| queue.add(key.clone()));
            assert_eq!(
                [queue.take(now), queue.take(now)],
                [Some(small.clone()), None]
            );
            queue.finish(small.clone(), false, now);
        }
        assert_eq!(queue.next_alarm(), Some(until));
        assert_eq!([queue.take(until), queue.take(until)], [Some(large), None]);
        assert!(queue.rests.is_empty());
    }

    #[test]
    fn the_room_for_a_burst_is_given_back() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        (0..10_000).for_each(|number| queue.add(Key::new("a", &number.to_string())));
        while let Some(key) = queue.take(now) {
            queue.finish(key, false, now);
            queue.shrink();
        }
        assert_eq!(queue.line.capacity() + queue.states.capacity(), 0);
    }
}
