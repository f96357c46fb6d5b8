//! Tells races from faults, by playing a history again.
//!
//! Controllers race with each other, and upstream makes some choices at random. So one history may
//! have several right ends.

use std::fmt;

use crate::failure::{Failure, place};
use crate::history::{History, Outcome};
use crate::step::{Pods, Program, Step};
use crate::twins::Twins;
use crate::view::{Comparable, compare, is_extra_deletion};

/// How often a history is played again in one round.
const REPLAYS: usize = 4;
/// It gets this many rounds to prove a race. One isn't enough: where upstream picks one of two
/// things at random, it picks the same four more times in one case of sixteen.
const ROUNDS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Race {
    /// In a replay, upstream came to the end that we had come to.
    OfUpstream,
    /// In a replay, we came to upstream's end. We had deleted nothing that upstream kept.
    Ours,
}

impl fmt::Display for Race {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::OfUpstream => "A race: played again, upstream did as we had done.",
            Self::Ours => "A race: played again, we did as upstream had done.",
        })
    }
}

/// Returns the failures that last, and the races.
pub fn sort_out(twins: &mut Twins, failures: Vec<Failure>) -> (Vec<Failure>, Vec<(Race, Failure)>) {
    let mut open: Vec<_> = failures.into_iter().map(|it| (it, false)).collect();
    let mut races = Vec::new();
    for _ in 0..ROUNDS {
        let copies = open
            .iter()
            .flat_map(|(it, _)| vec![it.steps.clone(); REPLAYS]);
        let histories = twins.play(copies.collect(), Vec::new());
        let failures = std::mem::take(&mut open).into_iter();
        for ((failure, was_steady), replays) in failures.zip(histories.chunks(REPLAYS)) {
            // Once a whole round has ended alike, only upstream can still show that we were right.
            match race(&failure, replays).filter(|it| !was_steady || *it == Race::OfUpstream) {
                Some(race) => races.push((race, failure)),
                None => {
                    let is_steady = was_steady || !varies(&failure, replays);
                    open.push((failure, is_steady));
                }
            }
        }
    }
    let mut lasting = Vec::new();
    for (failure, is_steady) in open {
        if !is_steady && upstream_does_so_when_slow(twins, &failure) {
            races.push((Race::OfUpstream, failure));
        } else {
            lasting.push(failure);
        }
    }
    (lasting, races)
}

/// A step may change several objects. A busy manager sees these changes together, and an idle one
/// sees them one by one, as in the replays. A manager that is down for the step sees them together.
fn upstream_does_so_when_slow(twins: &mut Twins, failure: &Failure) -> bool {
    let mut steps = failure.steps.clone();
    let Some(last) = steps.pop_if(|step| matches!(step, Step::Pods(Pods::OfNthOwners(_), _)))
    else {
        return false;
    };
    steps.push(Step::Restart(Program::Ours, Some(Box::new(last))));
    race(failure, &twins.play(vec![steps], Vec::new())) == Some(Race::OfUpstream)
}

fn race(failure: &Failure, replays: &[History]) -> Option<Race> {
    let mut whole = replays.iter().filter(|it| has_played_all(failure, it));
    let has_agreed =
        |it: &History| matches!(it.outcome, Some(Outcome::Agreed | Outcome::ChoseApart));
    let [ours, upstream] = &failure.seen;
    // The API servers' answers may differ where the objects don't.
    let is_in_objects = !are_alike(failure, ours, upstream);
    if is_in_objects
        && whole
            .clone()
            .any(|it| are_alike(failure, ours, &it.last_seen[1]))
    {
        return Some(Race::OfUpstream);
    }
    let is_harmless = !failure.differences.iter().any(is_extra_deletion);
    (is_harmless && whole.any(has_agreed)).then_some(Race::Ours)
}

/// Whether either program came to another end in one of the replays.
fn varies(failure: &Failure, replays: &[History]) -> bool {
    replays.iter().any(|replay| {
        let mut sides = failure.seen.iter().zip(&replay.last_seen);
        !has_played_all(failure, replay) || sides.any(|(then, now)| !are_alike(failure, then, now))
    })
}

/// One that has ended early, or has found a step without effect, says nothing of the failure.
fn has_played_all(failure: &Failure, replay: &History) -> bool {
    replay.played.len() == failure.steps.len()
}

/// Whether two clusters agree wherever the failure's did not.
fn are_alike(failure: &Failure, one: &Comparable, other: &Comparable) -> bool {
    let places: Vec<_> = failure.differences.iter().map(place).collect();
    !compare(one, other)
        .iter()
        .any(|it| places.contains(&place(it)))
}
