//! Machines and pods, in few words.

use plimsoll_model::CpuSet;
use plimsoll_topology::{Ledger, Machine, Need, Policy, Refusal, Zone};

pub const GIB: i64 = 1 << 30;

pub fn set(list: &str) -> CpuSet {
    list.parse().unwrap()
}

/// Each NUMA node has 4 GiB. A core's threads are numbered side by side, or else `apart`, as on
/// most hardware.
pub fn machine(
    zones: u32,
    sockets_per_zone: u32,
    cores_per_socket: u32,
    threads: u32,
    apart: bool,
) -> Machine {
    let count = zones * sockets_per_zone * cores_per_socket;
    let core = |core| {
        (0..threads)
            .map(|thread| {
                if apart {
                    core + thread * count
                } else {
                    core * threads + thread
                }
            })
            .collect()
    };
    let cores: Vec<CpuSet> = (0..count).map(core).collect();
    let groups = |size: u32| Vec::from_iter(cores.chunks(size as usize).map(CpuSet::from_iter));
    let zone = |cpus| Zone {
        cpus,
        memory: [("memory".into(), 4 * GIB)].into(),
    };
    Machine {
        zones: (0..)
            .zip(
                groups(sockets_per_zone * cores_per_socket)
                    .into_iter()
                    .map(zone),
            )
            .collect(),
        sockets: groups(cores_per_socket),
        caches: groups(cores_per_socket.min(4)),
        cores: cores.clone(),
    }
}

/// 24 sockets of one core, in one NUMA node.
pub fn many_sockets() -> Machine {
    machine(1, 24, 1, 1, false)
}

pub fn pinning(reserved: &str) -> Policy {
    Policy {
        static_cpus: true,
        reserved: set(reserved),
        ..Policy::default()
    }
}

pub fn ledger(machine: Machine, policy: Policy) -> Ledger {
    Ledger {
        machine,
        policy,
        ..Ledger::default()
    }
}

/// A name that starts with `init` makes it an init container.
pub fn need(container: &str, amounts: &[(&str, i64)]) -> Need {
    let amounts = amounts
        .iter()
        .map(|(name, amount)| (name.to_string(), *amount))
        .collect();
    Need {
        container: container.into(),
        passing: container.starts_with("init"),
        amounts,
    }
}

/// Admits a pod of one container, and returns its CPUs.
pub fn pin(ledger: &mut Ledger, pod: &str, cpus: i64) -> Result<String, Refusal> {
    ledger.admit(&pod.into(), pod, &[need("main", &[("cpu", cpus)])])?;
    Ok(ledger.grant(&pod.into(), "main").unwrap().cpus.to_string())
}
