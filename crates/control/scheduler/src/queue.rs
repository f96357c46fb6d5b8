//! The order in which pods are tried, and when those that didn't fit are tried again.
//!
//! Pods that ask the same question and didn't fit share a lot. A change that could help sends one
//! of them ahead, and the next follows only if that one got a place. So ten thousand waiting
//! replicas cost as much as one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;
use std::rc::Rc;
use std::time::Duration;

use plimsoll_placement::Hints;
use tokio::time::Instant;

/// The least time between two looks at one lot, and what each lot adds to it. This bounds the work
/// under churn.
const LEAST_PAUSE: Duration = Duration::from_millis(50);
const PAUSE_PER_LOT: Duration = Duration::from_millis(2);
/// A lot's pods are told of a changed verdict at most this often for each of them, and less and
/// less often.
const RETELL_PER_POD: Duration = Duration::from_millis(100);
const SLOWEST_RETELLING: Duration = Duration::from_secs(300);
/// An unchanged verdict is told again this often, since an event lasts only an hour.
const REMINDER: Duration = Duration::from_secs(1800);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pacing {
    pub first_pause: Duration,
    pub longest_pause: Duration,
    /// A lot gets another look after this long, in case a change was missed.
    pub resync: Duration,
}

/// A pod's place in the order: by priority, and then by arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Ticket(pub Reverse<i32>, pub u64);

/// Why a pod doesn't fit.
pub(crate) struct Verdict {
    pub message: Rc<str>,
    pub hints: Hints,
    /// A time at which the answer may change by itself.
    pub until: Option<Instant>,
}

struct Lot {
    pods: BTreeSet<Ticket>,
    message: Rc<str>,
    /// The changes that it still waits for. None once one has come.
    hints: Hints,
    /// The time of its next look, or `None` while its first pod is in the queue.
    alarm: Option<Alarm>,
    looked: Instant,
    is_outdated: bool,
    told: Instant,
    retell_after: Duration,
}

/// The number tells apart those of one time.
type Alarm = (Instant, u64);

pub(crate) struct Queue<Q> {
    pacing: Pacing,
    ready: BTreeSet<Ticket>,
    parked: HashMap<Ticket, Rc<Q>>,
    lots: HashMap<Rc<Q>, Lot>,
    alarms: BTreeMap<Alarm, Rc<Q>>,
    alarms_set: u64,
    /// At least what the lots wait for.
    awaited: Hints,
}

impl<Q: Eq + Hash> Queue<Q> {
    pub fn new(pacing: Pacing) -> Self {
        let (ready, parked, lots, alarms) = Default::default();
        Self {
            pacing,
            ready,
            parked,
            lots,
            alarms,
            alarms_set: 0,
            awaited: Hints::NONE,
        }
    }

    pub fn push(&mut self, ticket: Ticket) {
        self.remove(ticket);
        self.ready.insert(ticket);
    }

    /// The next pod to try. It must then be passed to [`Self::remove`], [`Self::join`] or
    /// [`Self::park`].
    pub fn pop(&mut self) -> Option<Ticket> {
        self.ready.pop_first()
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// How many pods are ready, and how many parked.
    pub fn sizes(&self) -> (usize, usize) {
        (self.ready.len(), self.parked.len())
    }

    pub fn remove(&mut self, ticket: Ticket) {
        self.ready.remove(&ticket);
        let Some(question) = self.parked.remove(&ticket) else {
            return;
        };
        let Some(lot) = self.lots.get_mut(&question) else {
            return;
        };
        lot.pods.remove(&ticket);
        match (lot.pods.first(), lot.alarm) {
            (Some(next), None) => drop(self.ready.insert(*next)),
            (Some(_), Some(_)) => {}
            (None, alarm) => {
                alarm.map(|alarm| self.alarms.remove(&alarm));
                self.lots.remove(&question);
            }
        }
    }

    /// Parks the pod untried, and returns the verdict, if others with its question are waiting.
    pub fn join(&mut self, ticket: Ticket, question: &Rc<Q>) -> Option<Rc<str>> {
        let (question, lot) = self
            .lots
            .get_key_value(question)
            .filter(|(_, lot)| lot.alarm.is_some())?;
        let (question, message) = (question.clone(), lot.message.clone());
        self.enter(ticket, &question);
        Some(message)
    }

    /// Whether the pod is new to the lot.
    fn enter(&mut self, ticket: Ticket, question: &Rc<Q>) -> bool {
        if self.parked.get(&ticket) == Some(question) {
            return false;
        }
        self.remove(ticket);
        self.parked.insert(ticket, question.clone());
        self.lots
            .get_mut(question)
            .is_some_and(|lot| lot.pods.insert(ticket))
    }

    /// Returns the pods that are to be told the verdict.
    pub fn park(
        &mut self,
        ticket: Ticket,
        question: &Rc<Q>,
        verdict: Verdict,
        now: Instant,
    ) -> Vec<Ticket> {
        let new = || Lot {
            pods: BTreeSet::new(),
            message: verdict.message.clone(),
            hints: Hints::NONE,
            alarm: None,
            looked: now,
            is_outdated: false,
            told: now,
            retell_after: LEAST_PAUSE,
        };
        self.lots.entry(question.clone()).or_insert_with(new);
        let mut to_tell = Vec::from_iter(self.enter(ticket, question).then_some(ticket));
        let Some(lot) = self.lots.get_mut(question) else {
            return to_tell;
        };
        lot.is_outdated |= lot.message != verdict.message;
        (lot.message, lot.hints, lot.looked) = (verdict.message, verdict.hints, now);
        let retell_at = lot.told + lot.retell_after.max(RETELL_PER_POD * lot.pods.len() as u32);
        if (lot.is_outdated && now >= retell_at) || now >= retell_at.max(lot.told + REMINDER) {
            to_tell = lot.pods.iter().copied().collect();
            (lot.is_outdated, lot.told, lot.retell_after) =
                (false, now, (lot.retell_after * 2).min(SLOWEST_RETELLING));
        }
        let times = [verdict.until, lot.is_outdated.then_some(retell_at)]
            .into_iter()
            .flatten();
        self.awaited = self.awaited.and(verdict.hints);
        self.set_alarm(question, times.fold(now + self.pacing.resync, Instant::min));
        to_tell
    }

    fn set_alarm(&mut self, question: &Rc<Q>, at: Instant) {
        let Some(lot) = self.lots.get_mut(question) else {
            return;
        };
        self.alarms_set += 1;
        if let Some(old) = lot.alarm.replace((at, self.alarms_set)) {
            self.alarms.remove(&old);
        }
        self.alarms.insert((at, self.alarms_set), question.clone());
    }

    /// Wakes the lots that these changes could help, and those whose time has come.
    pub fn stir(&mut self, changes: Hints, now: Instant) {
        if changes.overlap(self.awaited) {
            let pause = (LEAST_PAUSE + PAUSE_PER_LOT * self.lots.len() as u32)
                .min(self.pacing.longest_pause);
            let mut sooner = Vec::new();
            self.awaited = Hints::NONE;
            for (question, lot) in &mut self.lots {
                if lot.hints.overlap(changes) {
                    lot.hints = Hints::NONE;
                    sooner.extend(
                        lot.alarm
                            .map(|(at, _)| (question.clone(), at.min(lot.looked + pause))),
                    );
                }
                self.awaited = self.awaited.and(lot.hints);
            }
            sooner
                .iter()
                .for_each(|(question, at)| self.set_alarm(question, *at));
        }
        while let Some(due) = self
            .alarms
            .first_entry()
            .filter(|alarm| alarm.key().0 <= now)
        {
            if let Some(lot) = self.lots.get_mut(&due.remove()) {
                lot.alarm = None;
                self.ready.extend(lot.pods.first());
            }
        }
    }

    pub fn next_alarm(&self) -> Option<Instant> {
        self.alarms.keys().next().map(|(at, _)| *at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn ticket(number: u64) -> Ticket {
        Ticket(Reverse(0), number)
    }

    fn verdict(message: &str) -> Verdict {
        Verdict {
            message: message.into(),
            hints: Hints::ROOM,
            until: None,
        }
    }

    /// A thousand replicas that didn't fit.
    fn crowd(now: Instant) -> (Queue<()>, Rc<()>) {
        let mut queue = Queue::new(Pacing {
            first_pause: SECOND,
            longest_pause: SECOND * 10,
            resync: SECOND * 300,
        });
        let question = Rc::new(());
        assert_eq!(
            queue.park(ticket(0), &question, verdict("full"), now),
            [ticket(0)]
        );
        (1..1000).for_each(|number| {
            assert_eq!(
                queue.join(ticket(number), &question).as_deref(),
                Some("full")
            )
        });
        (queue, question)
    }

    #[test]
    fn only_a_change_that_could_help_wakes_a_lot_and_then_one_pod_at_a_time() {
        let now = Instant::now();
        let (mut queue, question) = crowd(now);
        queue.stir(Hints::STORAGE, now + SECOND);
        assert_eq!(queue.pop(), None);
        queue.stir(Hints::ROOM, now + SECOND);
        assert_eq!((queue.pop(), queue.pop()), (Some(ticket(0)), None));
        queue.remove(ticket(0));
        assert_eq!(queue.pop(), Some(ticket(1)));
        assert_eq!(queue.join(ticket(1), &question), None);
        assert_eq!(
            queue.park(ticket(1), &question, verdict("full"), now + SECOND),
            []
        );
        assert_eq!((queue.pop(), queue.sizes()), (None, (0, 999)));
    }

    #[test]
    fn a_verdict_that_keeps_changing_is_told_at_a_bounded_rate_and_the_last_is_not_lost() {
        let start = Instant::now();
        let (mut queue, question) = crowd(start);
        let mut tellings = Vec::new();
        for second in 1..=400 {
            let now = start + SECOND * second;
            queue.stir(
                if second <= 150 {
                    Hints::ROOM
                } else {
                    Hints::NONE
                },
                now,
            );
            let message = second.min(150).to_string();
            if queue.pop().is_some_and(|first| {
                queue.park(first, &question, verdict(&message), now).len() == 1000
            }) {
                tellings.push(second);
            }
        }
        assert_eq!(tellings, [100, 200]);
    }
}
