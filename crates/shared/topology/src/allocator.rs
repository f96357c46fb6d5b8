//! Works out what is free for one container, and takes its CPUs, memory and devices from that.

use std::collections::BTreeSet;

use plimsoll_model::{CpuSet, Uid};

use crate::cpu_assignment::take_by_topology;
use crate::request::peak_amount;
use crate::{
    AllocationError, ContainerAllocation, DeviceInfo, NodeAllocations, ResourceAmounts, is_memory,
};

/// How strictly the policy applies.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// A new pod is refused if it can't keep to the policy.
    Admission,
    /// A pod that was already admitted gets the best that is left.
    Repair,
}

/// A node's resources as one container sees them.
pub(crate) struct Allocator<'a> {
    pub node: &'a NodeAllocations,
    pub requested: ResourceAmounts,
    pub mode: Mode,
    /// How errors name the container or the pod.
    pub requester: String,
    /// The containers of the same pod that never run at the same time as this one.
    reusable: Vec<&'a ContainerAllocation>,
    /// All containers that may run at the same time as this one, grouped by pod.
    concurrent: Vec<Vec<&'a ContainerAllocation>>,
    /// The CPUs that the container could have.
    pub available_cpus: CpuSet,
    /// Those of `available_cpus` that `reusable` containers have.
    reusable_cpus: CpuSet,
    /// The NUMA nodes of what the container has already, or else of what it can reuse.
    pub preferred_numa_nodes: CpuSet,
}

impl<'a> Allocator<'a> {
    /// `index` is the container's position in its pod's allocation.
    pub fn for_container(
        node: &'a NodeAllocations,
        uid: &Uid,
        index: usize,
        requested: ResourceAmounts,
        mode: Mode,
    ) -> Self {
        let pod = node.pods.get(uid).map_or(&[][..], |pod| &pod.containers);
        let mut reusable = Vec::new();
        let mut concurrent_in_pod = Vec::new();
        for (other, allocation) in pod.iter().enumerate().filter(|(other, _)| *other != index) {
            // Two containers never overlap if the earlier one is an init container.
            if pod[other.min(index)].is_init {
                reusable.push(allocation);
            } else {
                concurrent_in_pod.push(allocation);
            }
        }
        let other_pods = node.pods.iter().filter(|(other, _)| *other != uid);
        let concurrent: Vec<_> = other_pods
            .map(|(_, pod)| Vec::from_iter(&pod.containers))
            .chain([concurrent_in_pod])
            .collect();

        let taken_cpus = concurrent.iter().flatten().map(|it| &it.cpus).collect();
        let mut available_cpus = &node.allocatable_cpus() - &taken_cpus;
        if node.policy.full_pcpus_only && mode == Mode::Admission {
            available_cpus = node.machine.whole_cores(&available_cpus);
        }
        let reusable_cpus = &available_cpus & &reusable.iter().map(|it| &it.cpus).collect();

        let own = pod.get(index);
        let mut preferred_numa_nodes = own.map(|it| numa_nodes_of(node, it)).unwrap_or_default();
        if preferred_numa_nodes.is_empty() {
            for allocation in &reusable {
                preferred_numa_nodes = &preferred_numa_nodes | &numa_nodes_of(node, allocation);
            }
        }
        Self {
            node,
            requested,
            mode,
            requester: format!("container {}", own.map_or("", |it| &it.container)),
            reusable,
            concurrent,
            available_cpus,
            reusable_cpus,
            preferred_numa_nodes,
        }
    }

    /// Treats a pod that has nothing yet as if it were one container.
    pub fn for_pod(node: &'a NodeAllocations, uid: &Uid, requested: ResourceAmounts) -> Self {
        Self {
            requester: "the pod".into(),
            ..Self::for_container(node, uid, 0, requested, Mode::Admission)
        }
    }

    /// How much of a resource these NUMA nodes would have with no pod on them.
    pub fn capacity(&self, resource: &str, numa_nodes: &CpuSet) -> i64 {
        let machine = &self.node.machine;
        match resource {
            "cpu" => {
                let mut cpus = self.node.allocatable_cpus();
                if self.node.policy.full_pcpus_only {
                    cpus = machine.whole_cores(&cpus);
                }
                cpus.overlap(&machine.cpus_of(numa_nodes)) as i64
            }
            _ if is_memory(resource) => numa_nodes
                .iter()
                .map(|id| self.allocatable_memory(resource, id))
                .fold(0, i64::saturating_add),
            _ => self.healthy_devices(resource, numa_nodes).count() as i64,
        }
    }

    fn allocatable_memory(&self, resource: &str, numa_id: u32) -> i64 {
        let bytes = |amounts: Option<&ResourceAmounts>| {
            amounts.and_then(|it| it.get(resource)).map_or(0, |it| *it)
        };
        let numa_node = self.node.machine.numa_nodes.get(&numa_id);
        let total = bytes(numa_node.map(|it| &it.memory));
        let reserved = bytes(self.node.policy.reserved_memory.get(&numa_id));
        total.saturating_sub(reserved).max(0)
    }

    /// How much of a resource the container could have on these NUMA nodes.
    pub fn free(&self, resource: &str, numa_nodes: &CpuSet) -> i64 {
        match resource {
            "cpu" => {
                let cpus = self.node.machine.cpus_of(numa_nodes);
                self.available_cpus.overlap(&cpus) as i64
            }
            _ if is_memory(resource) => {
                let bytes_held = |it: &ContainerAllocation| match it.memory.get(resource) {
                    Some(bytes) if it.mems.intersects(numa_nodes) => *bytes,
                    _ => 0,
                };
                self.concurrent
                    .iter()
                    .map(|pod| peak_amount(pod.iter().map(|it| (it.is_init, bytes_held(it)))))
                    .fold(self.capacity(resource, numa_nodes), i64::saturating_sub)
                    .max(0)
            }
            _ => self.free_devices(resource, numa_nodes).len() as i64,
        }
    }

    /// Whether the container's memory may come from exactly these NUMA nodes.
    ///
    /// The kernel takes a container's memory from any of its NUMA nodes. So an amount can be
    /// promised only while all containers that have one of those nodes have exactly the same ones.
    pub fn keeps_memory_groups(&self, numa_nodes: &CpuSet) -> bool {
        let requests_memory = self.requested.keys().any(|resource| is_memory(resource));
        let mut others = self.concurrent.iter().flatten();
        !requests_memory
            || others.all(|it| it.mems == *numa_nodes || !it.mems.intersects(numa_nodes))
    }

    pub fn is_device_taken(&self, resource: &str, id: &str) -> bool {
        let mut others = self.concurrent.iter().flatten();
        others.any(|it| it.has_device(resource, id))
    }

    /// Whether the shared pool keeps a CPU if the container takes these. Only
    /// `strict-cpu-reservation` can empty it, since the reserved CPUs are otherwise in the pool.
    pub fn leaves_shared_cpu(&self, taken: &CpuSet) -> bool {
        !(self.node.policy.strict_cpu_reservation && self.node.free_cpus().is_subset(taken))
    }

    fn healthy_devices(
        &self,
        resource: &str,
        numa_nodes: &CpuSet,
    ) -> impl Iterator<Item = (&'a String, &'a DeviceInfo)> {
        let is_whole_machine = *numa_nodes == self.node.machine.numa_ids();
        let devices = self.node.devices_of(resource).into_iter().flatten();
        devices.filter(move |(_, device)| {
            let is_near = device.numa_nodes.is_empty() || device.numa_nodes.intersects(numa_nodes);
            device.healthy && (is_whole_machine || is_near)
        })
    }

    /// The IDs of the devices that the container could have. Those it can reuse come first.
    fn free_devices(&self, resource: &str, numa_nodes: &CpuSet) -> Vec<&'a String> {
        let ids_held_by = |containers: &[&'a ContainerAllocation]| -> BTreeSet<&'a String> {
            let id_sets = containers.iter().filter_map(|it| it.devices.get(resource));
            id_sets.flatten().collect()
        };
        let taken = ids_held_by(&self.concurrent.concat());
        let reusable = ids_held_by(&self.reusable);
        let mut free: Vec<_> = self
            .healthy_devices(resource, numa_nodes)
            .filter(|(id, _)| !taken.contains(id))
            .collect();
        free.sort_by_key(|(id, device)| {
            let is_aligned = device.numa_nodes.is_subset(numa_nodes);
            (!reusable.contains(id), !is_aligned)
        });
        free.into_iter().map(|(id, _)| id).collect()
    }

    /// Chooses all that the container requests. In the pod scope, `pod_numa_nodes` are the NUMA
    /// nodes that it must come from. The container gets `preferred_cpus` where it can.
    pub fn allocate(
        &self,
        pod_numa_nodes: Option<&CpuSet>,
        preferred_cpus: &CpuSet,
    ) -> Result<ContainerAllocation, AllocationError> {
        let numa_nodes = self.choose_numa_nodes(pod_numa_nodes)?;
        let mut allocation = ContainerAllocation::default();
        for (resource, amount) in &self.requested {
            let count = usize::try_from(*amount).unwrap_or_default();
            if resource == "cpu" {
                allocation.cpus = self.allocate_cpus(&numa_nodes, count, preferred_cpus)?;
            } else if is_memory(resource) {
                allocation.memory.insert(resource.clone(), *amount);
                allocation.mems = numa_nodes.clone();
            } else {
                let free = self.free_devices(resource, &numa_nodes);
                let ids = free.into_iter().take(count).cloned().collect();
                allocation.devices.insert(resource.clone(), ids);
            }
        }
        Ok(allocation)
    }

    fn allocate_cpus(
        &self,
        numa_nodes: &CpuSet,
        count: usize,
        preferred: &CpuSet,
    ) -> Result<CpuSet, AllocationError> {
        let machine = &self.node.machine;
        let policy = &self.node.policy;
        let mut available = &self.available_cpus & &machine.cpus_of(numa_nodes);
        // A repair may split cores, but does so only if there are too few whole ones.
        let whole_cores = machine.whole_cores(&available);
        if policy.full_pcpus_only && whole_cores.len() >= count {
            available = whole_cores;
        }
        let mut taken = CpuSet::default();
        for pool in [
            &available & &self.reusable_cpus,
            &available & preferred,
            available,
        ] {
            let more = take_by_topology(machine, policy, &(&pool - &taken), count - taken.len());
            taken = &taken | &more;
        }
        if !self.leaves_shared_cpu(&taken) {
            return Err(AllocationError::LastSharedCpu {
                requester: self.requester.clone(),
            });
        }
        Ok(taken)
    }
}

/// The NUMA nodes of a container's CPUs, memory and devices.
fn numa_nodes_of(node: &NodeAllocations, allocation: &ContainerAllocation) -> CpuSet {
    let mut numa_nodes = &node.machine.numa_ids_of(&allocation.cpus) | &allocation.mems;
    for (resource, ids) in &allocation.devices {
        for device in ids
            .iter()
            .filter_map(|id| node.devices_of(resource)?.get(id))
        {
            numa_nodes = &numa_nodes | &device.numa_nodes;
        }
    }
    numa_nodes
}
