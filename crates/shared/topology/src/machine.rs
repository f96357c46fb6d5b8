//! How a machine's CPUs and memory are laid out.

use std::collections::BTreeMap;

use plimsoll_model::CpuSet;
use serde::{Deserialize, Serialize};

/// By the name of a resource.
pub type Amounts = BTreeMap<String, i64>;

/// Only CPUs that are online are in it.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Machine {
    /// The NUMA nodes, by their number.
    pub zones: BTreeMap<u32, Zone>,
    pub sockets: Vec<CpuSet>,
    /// The CPUs that share each last-level cache.
    pub caches: Vec<CpuSet>,
    /// The threads of each core.
    pub cores: Vec<CpuSet>,
}

/// A NUMA node.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Zone {
    pub cpus: CpuSet,
    /// Bytes of `memory` and of each `hugepages-SIZE`. The first leaves out the others.
    pub memory: Amounts,
}

pub fn is_memory(resource: &str) -> bool {
    resource == "memory" || resource.starts_with("hugepages-")
}

impl Machine {
    pub fn cpus(&self) -> CpuSet {
        self.zones.values().map(|zone| &zone.cpus).collect()
    }

    pub fn zone_numbers(&self) -> CpuSet {
        self.zones.keys().copied().collect()
    }

    pub fn cpus_in(&self, zones: &CpuSet) -> CpuSet {
        zones
            .iter()
            .filter_map(|zone| Some(&self.zones.get(&zone)?.cpus))
            .collect()
    }

    pub fn zones_of(&self, cpus: &CpuSet) -> CpuSet {
        self.zones
            .iter()
            .filter(|(_, zone)| zone.cpus.meets(cpus))
            .map(|(number, _)| *number)
            .collect()
    }

    /// Of the largest core.
    pub fn threads(&self) -> usize {
        self.cores
            .iter()
            .map(CpuSet::len)
            .max()
            .unwrap_or_default()
            .max(1)
    }

    /// Those of `cpus` whose siblings are all among them. A core with fewer threads than others is
    /// never whole.
    pub fn whole_cores(&self, cpus: &CpuSet) -> CpuSet {
        let threads = self.threads();
        self.cores
            .iter()
            .filter(|core| core.len() == threads && core.is_within(cpus))
            .collect()
    }
}
