//! The controllers' twin: plays random histories on our controllers and on kube-controller-manager,
//! and compares the objects after each step. `docs/twins.md` says how to run it.
//!
//! | Modules | Job |
//! |---|---|
//! | [`generate`], [`step`] | Make a history from a seed |
//! | [`twins`], [`history`], [`timers`] | Take many histories through both clusters, and know when one has settled |
//! | [`cluster`], [`mirror`] | Run one cluster, and watch its objects |
//! | [`play`], [`pod_events`], [`nodes`] | Act as the user, the scheduler and the nodes |
//! | [`normal`], [`references`], [`view`], [`verdict`], [`excuses`] | Compare |
//! | [`races`], [`failure`], [`tally`] | Confirm, shrink and report |
#![cfg(test)]

mod certificates;
mod cluster;
mod excuses;
mod failure;
mod generate;
mod history;
mod kinds;
mod mirror;
mod nodes;
mod normal;
mod play;
mod pod_events;
mod races;
mod references;
mod step;
mod tally;
mod timers;
mod twins;
mod verdict;
mod view;

use std::collections::BTreeSet;
use std::time::Duration;

use plimsoll_twins::seeds;

use self::failure::Failure;
use self::step::Program;
use self::tally::Tally;
use self::twins::Twins;

const QUICK_SEEDS: u64 = 32;
const LONG_SEEDS: u64 = 400;
/// So many histories share a pair of clusters. Nothing is cleaned up between them.
const WAVE: usize = 200;

#[test]
fn random_histories_end_alike_under_our_controllers_and_upstreams() {
    std::sync::LazyLock::force(&pod_events::STARTED);
    let seeds: Vec<_> = seeds::choose(QUICK_SEEDS, LONG_SEEDS).collect();
    let mut tally = Tally::default();
    for wave in seeds.chunks(WAVE) {
        let mut twins = Twins::start();
        let failures = play_wave(&mut twins, wave, &mut tally);
        eprint!("{tally}");
        assert!(failures.is_empty(), "{}", report(&mut twins, failures));
    }
    tally.assert_proves_enough(seeds.len() as u64 >= QUICK_SEEDS);
}

/// Returns the histories that differ for another reason than a race.
fn play_wave(twins: &mut Twins, seeds: &[u64], tally: &mut Tally) -> Vec<Failure> {
    // A history has about 16 steps, so most meet all three restarts.
    let restarts = [
        (5, Program::Ours),
        (8, Program::Upstream),
        (10, Program::Ours),
    ];
    let restarts: Vec<_> = restarts
        .map(|(steps, program)| (steps * seeds.len(), program))
        .into();
    let steps = seeds.iter().copied().map(generate::history).collect();
    let mut failures = Vec::new();
    for (seed, history) in seeds.iter().zip(twins.play(steps, restarts)) {
        tally.add(&history);
        failures.extend(Failure::of(*seed, &history));
    }
    let (lasting, races) = races::sort_out(twins, failures);
    for (race, failure) in races {
        tally.races.push(race);
        eprintln!("{race} {}", failure.report());
    }
    lasting
}

/// Shrinks the first failure, and describes one for each place in which histories differ.
fn report(twins: &mut Twins, mut failures: Vec<Failure>) -> String {
    let seeds: Vec<_> = failures.iter().map(|failure| failure.seed).collect();
    failures.sort_by_key(|failure| failure.steps.len());
    let mut places = BTreeSet::new();
    failures.retain(|failure| places.insert(failure.place()));
    let limit = seeds::number("PLIMSOLL_TEST_SHRINK_SECONDS").unwrap_or(240);
    let shrunk = failures.remove(0).shrink(twins, Duration::from_secs(limit));
    let reports: Vec<_> = [shrunk]
        .iter()
        .chain(&failures)
        .map(Failure::report)
        .collect();
    format!("These seeds differ: {seeds:?}\n\n{}", reports.join("\n"))
}
