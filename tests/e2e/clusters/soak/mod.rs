//! Churn on three nodes with two-minute certificates, while parts are killed and links cut.
//! `PLIMSOLL_TEST_SEED` picks another order of events.

mod churn;
mod leaks;

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::availability::SetOnDrop;
use super::machine::{Cluster, Machine, restarts};
use crate::harness::*;

const CUT: &str = "link";
/// Each round has all of them, in an order of its own.
const TARGETS: [&str; 12] = [
    "etcd",
    "apiserver",
    "controllers",
    "scheduler",
    "containerd",
    "node",
    "proxy",
    "dns",
    "metrics",
    "host",
    CUT,
    CUT,
];
const OURS: [&str; 5] = ["controllers", "scheduler", "node", "metrics", "host"];

pub fn run() {
    let seed: u64 = std::env::var("PLIMSOLL_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let length = Duration::from_secs(if long() { 30 * 60 } else { 2 * 60 });
    let policy = crate::pinning::ours::support::Cpus::here().policy();
    let cluster = Cluster::start_with(
        3,
        3,
        Sandbox::builder()
            .node_config(policy)
            .arg("--cert-lifetime=2m"),
    );
    let (ns, machines, ended) = (
        cluster.namespace(),
        cluster.machines(),
        AtomicBool::new(false),
    );
    super::guard::ready(&cluster, 3);
    let clean: Vec<_> = machines.iter().map(leaks::held).collect();
    let (mut usage, mut kills) = (Vec::new(), [0; 3]);

    let acknowledged = std::thread::scope(|scope| {
        let (ending, churn) = (
            SetOnDrop(&ended),
            scope.spawn(|| churn::run(&ns, Rng::with_seed(!seed), &ended)),
        );
        let (began, mut rng, mut round) = (Instant::now(), Rng::with_seed(seed), Vec::new());
        while began.elapsed() < length || usage.len() < TARGETS.len() {
            if round.is_empty() {
                round.extend(TARGETS);
                rng.shuffle(&mut round);
            }
            let target = round.pop().unwrap();
            // Our processes on the first node are never killed, so that whatever they leak adds up.
            let is_ours = OURS.contains(&target);
            let victim = rng.usize(usize::from(is_ours)..3);
            println!(
                "{:>5} s  {target} of node{victim}",
                began.elapsed().as_secs()
            );
            inject_fault(&machines[victim], target, &mut rng);
            kills[victim] += usize::from(is_ours);
            usage.push(leaks::usage(&machines[0]));
            // The faults' pace.
            std::thread::sleep(Duration::from_secs(rng.u64(2..10)));
        }
        drop(ending);
        churn.join().unwrap()
    });

    machines.iter().for_each(|machine| drop(machine.ready()));
    churn::converges(&ns, &acknowledged);
    churn::clear(&ns);
    machines
        .iter()
        .zip(&clean)
        .for_each(|(machine, clean)| leaks::are_none(&ns, machine, clean));
    leaks::usage_is_flat(&usage);
    for (machine, kills) in machines.iter().zip(kills) {
        let mut ends = restarts(&machine.status());
        ends.retain(|restart| OURS.iter().any(|part| restart.starts_with(part)));
        let were_killed = ends
            .iter()
            .all(|end| end.contains("SIGKILL") || end.contains("it was killed"));
        assert!(
            were_killed && ends.len() <= kills,
            "one of ours ended by itself on {}: {ends:#?}",
            machine.name
        );
    }
}

/// One fault, which is over when this returns.
fn inject_fault(machine: &Machine, target: &str, rng: &mut Rng) {
    let status = machine.ready();
    match target {
        "host" => machine.signal_host("KILL"),
        CUT => {
            machine.link(false);
            std::thread::sleep(Duration::from_secs(rng.u64(2..22)));
            machine.link(true);
        }
        // It may have just ended for a reason of its own.
        part => drop(
            machine
                .command(&["kill", "-9", &status["parts"][part]["pid"].to_string()])
                .run(),
        ),
    }
}
