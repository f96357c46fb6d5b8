//! Plays many cases at once, makes sure of each difference, and shrinks the first failing case.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Mutex;
use std::thread::scope;
use std::time::{Duration, Instant};

use plimsoll_harness::Value;
use plimsoll_twins::{seeds, shrink::shrink};

use crate::case::Case;
use crate::generate;
use crate::play::{NODES, Outcome, play};
use crate::tally::{NOT_REPRODUCED, Totals};

/// A play mostly waits, so it takes this many to keep two cores busy.
const PLAYS_AT_ONCE: u64 = 24;
/// How often a case is played again, before its difference counts.
const REPLAYS: u64 = 2;
/// After this many failed cases, no more are begun.
const MAX_FAILURES: u64 = 5;
const SHRINK_SECONDS: u64 = 300;

/// A case that differed in the same places every time.
struct Failure {
    seed: u64,
    outcome: Outcome,
}

pub fn run(seeds: Range<u64>) {
    let setting = |variable, default| seeds::number(variable).unwrap_or(default);
    let at_once = setting("PLIMSOLL_TEST_AT_ONCE", PLAYS_AT_ONCE) as usize;
    let replays = setting("PLIMSOLL_TEST_REPLAYS", REPLAYS);
    let max_failures = setting("PLIMSOLL_TEST_FAILURES", MAX_FAILURES) as usize;
    let began = Instant::now();
    let results = Mutex::new((seeds, Totals::default(), Vec::new()));
    let next_seed = || {
        let (seeds, _, failures) = &mut *results.lock().unwrap();
        seeds.next().filter(|_| failures.len() < max_failures)
    };
    in_parallel(&vec![(); at_once], |()| {
        while let Some(seed) = next_seed() {
            let mut outcome = play_until_sure(seed, replays);
            let (_, totals, failures) = &mut *results.lock().unwrap();
            totals.add(std::mem::take(&mut outcome.tally));
            if totals.pods.is_multiple_of(50) {
                eprintln!("{} pods after {:.0?}", totals.pods, began.elapsed());
            }
            if !outcome.differences.is_empty() {
                eprintln!("Seed {seed} differs:\n{}", list(&outcome));
                failures.push(Failure { seed, outcome });
            }
        }
    });
    let (_, totals, failures) = results.into_inner().unwrap();
    eprintln!("{totals}That took {:.0?}.", began.elapsed());
    NODES[0].sandbox.assert_no_write_was_refused();

    let failed: BTreeSet<_> = failures.iter().map(|failure| failure.seed).collect();
    if let Some(first) = failures.into_iter().min_by_key(|failure| failure.seed) {
        let limit = Duration::from_secs(setting("PLIMSOLL_TEST_SHRINK_SECONDS", SHRINK_SECONDS));
        let seed = first.seed;
        let small = shrunk(first, limit, at_once);
        let (case, differences) = (&small.case, list(&small));
        panic!("seeds {failed:?} differ. This is what is left of {seed}:\n{case}{differences}");
    }
    let shortfalls = totals.shortfalls();
    assert!(
        shortfalls.is_empty(),
        "the run proved too little: {shortfalls:#?}"
    );
}

/// Keeps only the differences that show in every play of the case.
fn play_until_sure(seed: u64, replays: u64) -> Outcome {
    let case = generate::case(seed);
    let mut outcome = play(&case);
    let at_first = list(&outcome);
    for _ in 0..replays {
        if outcome.differences.is_empty() {
            break;
        }
        let again = places(&play(&case));
        outcome
            .differences
            .retain(|(_, difference)| again.contains(&place(&difference.path)));
        if outcome.differences.is_empty() {
            eprintln!("Seed {seed} differed, but not every time:\n{at_first}");
            outcome.tally.add(NOT_REPRODUCED);
        }
    }
    outcome
}

/// A path without its numbers, which hold the play's name and port.
fn place(path: &str) -> String {
    path.replace(|c: char| c.is_ascii_digit(), "")
}

fn places(outcome: &Outcome) -> BTreeSet<String> {
    outcome
        .differences
        .iter()
        .map(|(_, difference)| place(&difference.path))
        .collect()
}

fn list(outcome: &Outcome) -> String {
    let line = |(steps, difference): &_| {
        format!("  {}, after {steps} steps: {difference}\n", outcome.name)
    };
    outcome.differences.iter().map(line).collect()
}

/// The last play of the smallest case that still has the failure's first difference.
fn shrunk(failure: Failure, limit: Duration, at_once: usize) -> Outcome {
    let wanted = place(&failure.outcome.differences[0].1.path);
    let fails = |case: &Value| {
        let outcome = play(&Case::from_json(case));
        places(&outcome).contains(&wanted).then_some(outcome)
    };
    let case = generate::case(failure.seed).to_json();
    let play_all = |cases: &[Value]| in_parallel(cases, fails);
    shrink(case, Case::may_cut, limit, at_once, play_all).unwrap_or(failure.outcome)
}

fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    scope(|scope| {
        let threads: Vec<_> = items
            .iter()
            .map(|item| scope.spawn(|| work(item)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("a play failed"))
            .collect()
    })
}
