//! How a machine's CPUs and memory are laid out.

use std::collections::BTreeMap;

use plimsoll_model::CpuSet;
use serde::{Deserialize, Serialize};

/// Amounts by resource name: whole CPUs, bytes of memory, or a count of devices.
pub type ResourceAmounts = BTreeMap<String, i64>;

/// A machine's NUMA nodes, sockets, caches and cores. It holds only the CPUs that are online.
///
/// Sets of NUMA node IDs are written as a [`CpuSet`] too, as the kernel writes them.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct MachineTopology {
    /// The NUMA nodes by ID.
    #[serde(rename = "zones")]
    pub numa_nodes: BTreeMap<u32, NumaNode>,
    /// The CPUs of each socket.
    pub sockets: Vec<CpuSet>,
    /// The CPUs that share each last-level cache.
    pub caches: Vec<CpuSet>,
    /// The threads of each core.
    pub cores: Vec<CpuSet>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct NumaNode {
    pub cpus: CpuSet,
    /// Bytes of `memory` and of each `hugepages-SIZE`. `memory` doesn't include the huge pages.
    pub memory: ResourceAmounts,
}

/// Whether a resource is plain memory or huge pages.
pub fn is_memory(resource: &str) -> bool {
    resource == "memory" || resource.starts_with("hugepages-")
}

impl MachineTopology {
    pub fn cpus(&self) -> CpuSet {
        self.numa_nodes.values().map(|node| &node.cpus).collect()
    }

    /// The IDs of all NUMA nodes.
    pub fn numa_ids(&self) -> CpuSet {
        self.numa_nodes.keys().copied().collect()
    }

    /// The CPUs of these NUMA nodes.
    pub fn cpus_of(&self, numa_ids: &CpuSet) -> CpuSet {
        let nodes = numa_ids.iter().filter_map(|id| self.numa_nodes.get(&id));
        nodes.map(|node| &node.cpus).collect()
    }

    /// The IDs of the NUMA nodes that have any of these CPUs.
    pub fn numa_ids_of(&self, cpus: &CpuSet) -> CpuSet {
        self.numa_nodes
            .iter()
            .filter(|(_, node)| node.cpus.intersects(cpus))
            .map(|(id, _)| *id)
            .collect()
    }

    /// The number of threads of the largest core, and at least 1.
    pub fn threads_per_core(&self) -> usize {
        self.cores.iter().map(CpuSet::len).fold(1, usize::max)
    }

    /// Those of `cpus` whose sibling threads are all in `cpus` too. A core with fewer threads than
    /// the others never counts as whole.
    pub fn whole_cores(&self, cpus: &CpuSet) -> CpuSet {
        let threads = self.threads_per_core();
        self.cores
            .iter()
            .filter(|core| core.len() == threads && core.is_subset(cpus))
            .collect()
    }
}
