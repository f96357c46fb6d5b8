//! Builders for machines, policies and requests.

use plimsoll_model::CpuSet;
use plimsoll_topology::{
    AllocationError, AllocationPolicy, ExclusiveRequest, MachineTopology, NodeAllocations, NumaNode,
};

pub const GIB: i64 = 1 << 30;
pub const NIC: &str = "example.com/nic";

pub fn set(list: &str) -> CpuSet {
    list.parse().unwrap()
}

/// Each NUMA node has 4 GiB of memory, and up to four cores share a cache.
#[derive(Clone, Copy)]
pub struct Shape {
    pub numa_nodes: u32,
    pub sockets_per_numa_node: u32,
    pub cores_per_socket: u32,
    pub threads_per_core: u32,
    /// Whether the first threads of all cores are numbered before the second ones, as on most
    /// hardware. Otherwise a core's threads have consecutive numbers.
    pub interleaved: bool,
}

impl Shape {
    /// One socket for each NUMA node, and one thread for each core.
    pub fn new(numa_nodes: u32, cores_per_socket: u32) -> Self {
        Self {
            numa_nodes,
            sockets_per_numa_node: 1,
            cores_per_socket,
            threads_per_core: 1,
            interleaved: false,
        }
    }

    /// 24 sockets of one core, in one NUMA node.
    pub fn many_sockets() -> Self {
        Self {
            sockets_per_numa_node: 24,
            ..Self::new(1, 1)
        }
    }

    pub fn two_threads(self) -> Self {
        Self {
            threads_per_core: 2,
            ..self
        }
    }

    pub fn interleaved(self) -> Self {
        Self {
            interleaved: true,
            ..self
        }
    }

    pub fn build(self) -> MachineTopology {
        let cores_per_numa_node = self.sockets_per_numa_node * self.cores_per_socket;
        let core_count = self.numa_nodes * cores_per_numa_node;
        let cpu_number = |core, thread| {
            if self.interleaved {
                core + thread * core_count
            } else {
                core * self.threads_per_core + thread
            }
        };
        let threads_of = |core| {
            (0..self.threads_per_core)
                .map(|it| cpu_number(core, it))
                .collect()
        };
        let cores: Vec<CpuSet> = (0..core_count).map(threads_of).collect();
        let groups_of =
            |size: u32| Vec::from_iter(cores.chunks(size as usize).map(CpuSet::from_iter));
        let numa_nodes = groups_of(cores_per_numa_node)
            .into_iter()
            .map(|cpus| NumaNode {
                cpus,
                memory: [("memory".into(), 4 * GIB)].into(),
            });
        MachineTopology {
            numa_nodes: (0..).zip(numa_nodes).collect(),
            sockets: groups_of(self.cores_per_socket),
            caches: groups_of(self.cores_per_socket.min(4)),
            cores: cores.clone(),
        }
    }
}

pub fn static_cpu_policy(reserved_cpus: &str) -> AllocationPolicy {
    AllocationPolicy {
        static_cpus: true,
        reserved_cpus: set(reserved_cpus),
        ..AllocationPolicy::default()
    }
}

pub fn empty_node(shape: Shape, policy: AllocationPolicy) -> NodeAllocations {
    NodeAllocations {
        machine: shape.build(),
        policy,
        ..NodeAllocations::default()
    }
}

/// A name that starts with `init` makes it an init container.
pub fn request(container: &str, amounts: &[(&str, i64)]) -> ExclusiveRequest {
    ExclusiveRequest {
        container: container.into(),
        is_init: container.starts_with("init"),
        amounts: amounts
            .iter()
            .map(|&(name, amount)| (name.into(), amount))
            .collect(),
    }
}

/// Admits a pod whose one container is named `main`, and returns its CPUs.
pub fn pin(node: &mut NodeAllocations, pod: &str, cpus: i64) -> Result<String, AllocationError> {
    node.admit(&pod.into(), pod, &[request("main", &[("cpu", cpus)])])?;
    let allocation = node.container(&pod.into(), "main").unwrap();
    Ok(allocation.cpus.to_string())
}
