//! Machines and pods, in few words.

use plimsoll_model::CpuSet;
use plimsoll_topology::{
    AllocationError, AllocationPolicy, ExclusiveRequest, MachineTopology, NodeAllocations, NumaNode,
};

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
) -> MachineTopology {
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
    let zone = |cpus| NumaNode {
        cpus,
        memory: [("memory".into(), 4 * GIB)].into(),
    };
    MachineTopology {
        numa_nodes: (0..)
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
pub fn many_sockets() -> MachineTopology {
    machine(1, 24, 1, 1, false)
}

pub fn pinning(reserved: &str) -> AllocationPolicy {
    AllocationPolicy {
        static_cpus: true,
        reserved_cpus: set(reserved),
        ..AllocationPolicy::default()
    }
}

pub fn ledger(machine: MachineTopology, policy: AllocationPolicy) -> NodeAllocations {
    NodeAllocations {
        machine,
        policy,
        ..NodeAllocations::default()
    }
}

/// A name that starts with `init` makes it an init container.
pub fn need(container: &str, amounts: &[(&str, i64)]) -> ExclusiveRequest {
    let amounts = amounts
        .iter()
        .map(|(name, amount)| (name.to_string(), *amount))
        .collect();
    ExclusiveRequest {
        container: container.into(),
        is_init: container.starts_with("init"),
        amounts,
    }
}

/// Admits a pod of one container, and returns its CPUs.
pub fn pin(ledger: &mut NodeAllocations, pod: &str, cpus: i64) -> Result<String, AllocationError> {
    ledger.admit(&pod.into(), pod, &[need("main", &[("cpu", cpus)])])?;
    Ok(ledger
        .container(&pod.into(), "main")
        .unwrap()
        .cpus
        .to_string())
}
