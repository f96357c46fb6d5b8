//! Churn on three nodes with two-minute certificates, while parts are killed and links cut. `PLIMSOLL_TEST_SEED` picks
//! another order of events.

mod churn;
mod leaks;

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use super::availability::Ending;
use super::machine::{Cluster, Machine, restarts};
use crate::harness::*;

const PARTS: [&str; 9] =
    ["etcd", "apiserver", "controllers", "scheduler", "containerd", "node", "proxy", "dns", "metrics"];
pub const OURS: [&str; 4] = ["controllers", "scheduler", "node", "metrics"];

/// SplitMix64.
pub struct Dice(u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % bound as u64) as usize
    }
}

pub fn run() {
    let seed: u64 = std::env::var("PLIMSOLL_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let length = Duration::from_secs(if long() { 30 * 60 } else { 2 * 60 });
    let cpus = crate::pinning::ours::support::Cpus::here();
    let config = tempfile::NamedTempFile::new().unwrap();
    let kind = json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"});
    std::fs::write(&config, kind.with(cpus.policy()).to_string()).unwrap();
    let cluster = Cluster::start(3, 3, &["--cert-lifetime=2m", &format!("--node-config={}", config.path().display())]);
    let (ns, machines, ended) = (cluster.namespace(), cluster.machines(), AtomicBool::new(false));
    super::guard::ready(&cluster, 3);
    let clean: Vec<_> = machines.iter().map(leaks::held).collect();
    // Our processes on the first node are never killed, so that whatever they leak adds up.
    let (witness, mut usage) = (&machines[0], Vec::new());

    let acknowledged = std::thread::scope(|scope| {
        let (ending, churn) = (Ending(&ended), scope.spawn(|| churn::run(&ns, Dice(!seed), &ended)));
        let (began, mut dice) = (Instant::now(), Dice(seed));
        while began.elapsed() < length {
            let fault = strike(&machines[dice.below(3)], &witness.name, &mut dice);
            println!("{:>5} s  {fault}", began.elapsed().as_secs());
            usage.push(leaks::usage(witness));
            // The faults' pace.
            std::thread::sleep(Duration::from_secs(3 + dice.below(10) as u64));
        }
        drop(ending);
        churn.join().unwrap()
    });

    machines.iter().for_each(|machine| drop(machine.ready()));
    churn::converges(&ns, &acknowledged);
    ns.kubectl(&["delete", "deployments,statefulsets,jobs", "--all", "--wait=false"]);
    ns.pods().wait_all("every pod to go", <[Value]>::is_empty);
    machines.iter().zip(&clean).for_each(|(machine, clean)| leaks::are_none(&cluster, machine, clean));
    leaks::usage_is_flat(&usage);
    for restart in machines.iter().flat_map(|machine| restarts(&machine.status())) {
        let is_ours = OURS.iter().any(|part| restart.starts_with(part));
        assert!(!is_ours || restart.contains("SIGKILL"), "one of ours ended by itself: {restart}");
    }
}

/// One fault, which is over when this returns.
fn strike(machine: &Machine, spared: &str, dice: &mut Dice) -> String {
    let (choice, seconds) = (dice.below(PARTS.len() + 4), 2 + dice.below(20) as u64);
    let part = PARTS.get(choice).copied().or((choice == PARTS.len()).then_some("host"));
    let part = part.filter(|part| machine.name != spared || *part != "host" && !OURS.contains(part));
    let status = machine.ready();
    match part {
        Some("host") => machine.signal_host("KILL"),
        // It may have just ended for a reason of its own.
        Some(part) => drop(machine.command(&["kill", "-9", &status["parts"][part]["pid"].to_string()]).run()),
        None => {
            machine.link(false);
            std::thread::sleep(Duration::from_secs(seconds));
            machine.link(true);
        }
    }
    part.map_or(format!("{} was cut off for {seconds} s", machine.name), |part| {
        format!("{part} was killed on {}", machine.name)
    })
}
