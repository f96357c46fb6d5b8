//! Churn on three nodes with two-minute certificates, while parts are killed and links cut.
//! `PLIMSOLL_TEST_SEED` picks another order of events.

mod churn;
mod leaks;

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::machine::{Cluster, Machine, restarts};
use super::writes::SetOnDrop;
use crate::harness::*;

const CUT: &str = "link";
/// What a fault can hit. Each round hits all of these, in a random order.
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
    let ns = cluster.namespace();
    let machines = cluster.machines();
    let ended = AtomicBool::new(false);
    super::guard::wait_for_guards(&cluster, 3);
    let clean: Vec<_> = machines.iter().map(leaks::count_resources).collect();
    let mut usage = Vec::new();
    let mut kills = [0; 3];

    let acknowledged = std::thread::scope(|scope| {
        let ending = SetOnDrop(&ended);
        let churn = scope.spawn(|| churn::run(&ns, Rng::with_seed(!seed), &ended));
        let began = Instant::now();
        let mut rng = Rng::with_seed(seed);
        let mut round = Vec::new();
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
            usage.push(leaks::sample_usage(&machines[0]));
            // This sets the time between faults.
            std::thread::sleep(Duration::from_secs(rng.u64(2..10)));
        }
        drop(ending);
        churn.join().unwrap()
    });

    for machine in machines.iter() {
        machine.ready();
    }
    churn::converges(&ns, &acknowledged);
    churn::clear(&ns);
    for (machine, clean) in machines.iter().zip(&clean) {
        leaks::assert_none(&ns, machine, clean);
    }
    leaks::assert_usage_is_flat(&usage);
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

/// Kills a part or cuts the network for a while.
fn inject_fault(machine: &Machine, target: &str, rng: &mut Rng) {
    let status = machine.ready();
    match target {
        "host" => machine.signal_host("KILL"),
        CUT => {
            machine.set_connected(false);
            std::thread::sleep(Duration::from_secs(rng.u64(2..22)));
            machine.set_connected(true);
        }
        // The kill may fail, since the part may have just ended for another reason.
        part => drop(
            machine
                .command(&["kill", "-9", &status["parts"][part]["pid"].to_string()])
                .run(),
        ),
    }
}
