//! The topology policies, which choose the NUMA nodes for a container's CPUs, memory and devices.

use std::cmp::Reverse;

use plimsoll_model::CpuSet;

use crate::allocator::{Allocator, Mode};
use crate::error::unit;
use crate::{AllocationError, TopologyPolicy};

/// Up to this many NUMA nodes, every combination is tried. On larger machines, only runs of
/// consecutive nodes are.
const MAX_EXHAUSTIVE_NUMA_NODES: usize = 8;
const MAX_NUMA_NODES: usize = 64;
/// An error says what is lacking for this many choices of NUMA nodes.
const MAX_CHOICES_EXPLAINED: usize = 4;

impl Allocator<'_> {
    /// Returns the fewest NUMA nodes that have all that is requested, if the policy accepts that
    /// many. In the pod scope the choice was already made, and is only checked.
    pub fn choose_numa_nodes(
        &self,
        pod_numa_nodes: Option<&CpuSet>,
    ) -> Result<CpuSet, AllocationError> {
        let all = self.node.machine.numa_ids();
        self.check_totals(pod_numa_nodes.unwrap_or(&all))?;
        if let Some(chosen) = pod_numa_nodes {
            return Ok(chosen.clone());
        }
        let choices = combinations(&all);
        let narrowest = choices
            .chunk_by(|one, other| one.len() == other.len())
            .find_map(|same_size| self.best_of(same_size));
        let limit = self.max_numa_nodes(&choices);
        if let Some(chosen) = narrowest
            && limit.is_none_or(|limit| chosen.len() <= limit)
        {
            return Ok(chosen.clone());
        }
        let requester = self.requester.clone();
        let Some(max_numa_nodes) = limit else {
            // The totals suffice, so only the memory groups can be in the way.
            return Err(AllocationError::MemoryGroups { requester });
        };
        let shortfalls: Vec<_> = choices
            .iter()
            .filter(|choice| choice.len() == max_numa_nodes)
            .take(MAX_CHOICES_EXPLAINED)
            .map(|choice| self.describe_shortfall(choice))
            .collect();
        Err(AllocationError::TopologyAffinity {
            requester,
            policy: self.node.policy.topology_policy.name(),
            max_numa_nodes,
            shortfall: shortfalls.join(", "),
        })
    }

    /// Of the choices that fit, prefers the NUMA nodes that the pod uses, and then whole cores.
    fn best_of<'c>(&self, choices: &'c [CpuSet]) -> Option<&'c CpuSet> {
        choices
            .iter()
            .filter(|choice| self.keeps_memory_groups(choice))
            .filter(|choice| self.first_lacking(choice).is_none())
            .min_by_key(|choice| {
                let preferred = choice.overlap(&self.preferred_numa_nodes);
                (Reverse(preferred), !self.has_whole_cores(choice))
            })
    }

    /// How many NUMA nodes the policy lets the request span, if it sets a limit. `restricted`
    /// allows as many as the request would need on an empty machine.
    fn max_numa_nodes(&self, choices: &[CpuSet]) -> Option<usize> {
        if self.mode == Mode::Repair {
            return None;
        }
        match self.node.policy.topology_policy {
            TopologyPolicy::None | TopologyPolicy::BestEffort => None,
            TopologyPolicy::SingleNumaNode => Some(1),
            TopologyPolicy::Restricted => {
                let could_hold = |choice: &&CpuSet| {
                    let mut requested = self.requested.iter();
                    requested.all(|(resource, amount)| self.capacity(resource, choice) >= *amount)
                };
                choices.iter().find(could_hold).map(CpuSet::len)
            }
        }
    }

    /// Checks that these NUMA nodes together have enough of each resource.
    fn check_totals(&self, numa_nodes: &CpuSet) -> Result<(), AllocationError> {
        let threads = self.node.machine.threads_per_core();
        for (resource, &requested) in &self.requested {
            let full_pcpus_only = resource == "cpu"
                && self.node.policy.full_pcpus_only
                && self.mode == Mode::Admission;
            if full_pcpus_only && requested % threads as i64 != 0 {
                return Err(AllocationError::PartialCore {
                    requester: self.requester.clone(),
                    requested,
                    threads,
                });
            }
            if self.node.awaits_plugin(resource) {
                return Err(AllocationError::PluginNotRegistered(resource.clone()));
            }
            let free = self.free(resource, numa_nodes);
            if free < requested {
                return Err(AllocationError::Insufficient {
                    requester: self.requester.clone(),
                    resource: resource.clone(),
                    requested,
                    free,
                    full_pcpus_only,
                });
            }
        }
        Ok(())
    }

    /// Whether these NUMA nodes have as many whole cores free as the request could fill.
    fn has_whole_cores(&self, numa_nodes: &CpuSet) -> bool {
        let machine = &self.node.machine;
        let requested = self.requested.get("cpu").copied().unwrap_or_default();
        let in_whole_cores = requested - requested % machine.threads_per_core() as i64;
        if in_whole_cores == 0 {
            return true;
        }
        let free = machine.whole_cores(&self.available_cpus);
        free.overlap(&machine.cpus_of(numa_nodes)) as i64 >= in_whole_cores
    }

    /// The first request that these NUMA nodes can't meet.
    fn first_lacking(&self, numa_nodes: &CpuSet) -> Option<(&String, &i64)> {
        let mut requested = self.requested.iter();
        requested.find(|(resource, amount)| self.free(resource, numa_nodes) < **amount)
    }

    fn describe_shortfall(&self, numa_nodes: &CpuSet) -> String {
        let Some((resource, amount)) = self.first_lacking(numa_nodes) else {
            return format!("the memory of node {numa_nodes} is held in another group of nodes");
        };
        let free = self.free(resource, numa_nodes);
        let unit = unit(resource, self.node.policy.full_pcpus_only);
        format!("node {numa_nodes} has {free} of the {amount} {unit} free")
    }
}

/// The sets of NUMA nodes to try. Smaller sets come first, and among those the lower IDs.
fn combinations(numa_ids: &CpuSet) -> Vec<CpuSet> {
    let ids: Vec<_> = numa_ids.iter().take(MAX_NUMA_NODES).collect();
    let mut all: Vec<CpuSet> = if ids.len() <= MAX_EXHAUSTIVE_NUMA_NODES {
        let subset = |mask: u32| {
            let positions = (0..ids.len()).filter(|position| mask >> position & 1 == 1);
            positions.map(|position| ids[position]).collect()
        };
        (1..1 << ids.len()).map(subset).collect()
    } else {
        (1..=ids.len())
            .flat_map(|size| ids.windows(size))
            .map(|run| run.iter().copied().collect())
            .collect()
    };
    all.sort_by_key(CpuSet::len);
    all
}
