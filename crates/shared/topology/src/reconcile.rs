//! Rebuilds a node's allocations from what its containers have. The agent does this when it starts,
//! and when the policy, the hardware or the devices change.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_model::{CpuSet, Uid};

use crate::allocator::{Allocator, Mode};
use crate::{ContainerAllocation, ExclusiveRequest, NodeAllocations, ResourceAmounts, is_memory};

/// A pod that the node has admitted, with what it requests and what it is seen to have.
#[derive(Clone, Debug)]
pub struct AdmittedPod {
    pub uid: Uid,
    /// `NAMESPACE/NAME`.
    pub name: String,
    pub requests: Vec<ExclusiveRequest>,
    /// What each container has, by container name.
    pub observed: BTreeMap<String, ObservedAllocation>,
}

/// What a container has, or last had. It can't be trusted: the CPUs may be another container's, the
/// shared pool, or offline.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ObservedAllocation {
    pub run_state: RunState,
    pub cpus: CpuSet,
    pub mems: CpuSet,
    /// Device IDs by resource name.
    pub devices: BTreeMap<String, BTreeSet<String>>,
    /// Whether the pod's sandbox is up. A network plugin may have moved the devices into it.
    pub attached: bool,
}

/// Whether a container runs. When two containers want the same resource, the earlier variant wins.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub enum RunState {
    Running,
    /// The pod has started, but this container doesn't run at the moment.
    Stopped,
    #[default]
    NotStarted,
}

/// One container of an [`AdmittedPod`].
struct Container<'a> {
    uid: &'a Uid,
    /// Its position in the pod's allocation.
    index: usize,
    request: &'a ExclusiveRequest,
    observed: &'a ObservedAllocation,
}

impl NodeAllocations {
    /// Replaces all allocations. Containers keep what they have where that is still valid, and get
    /// something else where it isn't.
    ///
    /// This never fails. If a resource can't be found for a container, the container goes without
    /// until a later call finds it.
    pub fn reconcile(&mut self, pods: &[AdmittedPod]) {
        self.pods.clear();
        let nothing = ObservedAllocation::default();
        let mut containers = Vec::new();
        for pod in pods {
            if !self.manages_any(&pod.requests) {
                continue;
            }
            self.add_pod(&pod.uid, &pod.name, &pod.requests);
            for (index, request) in pod.requests.iter().enumerate() {
                containers.push(Container {
                    uid: &pod.uid,
                    index,
                    request,
                    observed: pod.observed.get(&request.container).unwrap_or(&nothing),
                });
            }
        }
        containers.sort_by_key(|container| container.observed.run_state);
        // All containers of one state keep theirs first, so that a repair displaces none of them.
        for same_state in containers.chunk_by(|a, b| a.observed.run_state == b.observed.run_state) {
            for container in same_state {
                self.keep_valid(container);
            }
            for container in same_state {
                self.allocate_missing(container);
            }
        }
    }

    /// Records those of a container's CPUs, memory and devices that it may keep.
    fn keep_valid(&mut self, container: &Container) {
        let observed = container.observed;
        let allocator = self.repair_allocator(container, self.managed_amounts(container.request));
        let mut kept = ContainerAllocation::default();

        if allocator.requested.get("cpu") == Some(&(observed.cpus.len() as i64))
            && observed.cpus.is_subset(&allocator.available_cpus)
            && allocator.leaves_shared_cpu(&observed.cpus)
        {
            kept.cpus = observed.cpus.clone();
        }

        let mut memory = allocator.requested.clone();
        memory.retain(|resource, _| is_memory(resource));
        if !memory.is_empty()
            && observed.mems.is_subset(&self.machine.numa_ids())
            && allocator.keeps_memory_groups(&observed.mems)
            && memory
                .iter()
                .all(|(resource, amount)| allocator.free(resource, &observed.mems) >= *amount)
        {
            kept.memory = memory;
            kept.mems = observed.mems.clone();
        }

        // Devices can't be taken from a running container, or out of a sandbox.
        let devices_are_in_use = observed.run_state == RunState::Running || observed.attached;
        for (resource, ids) in &observed.devices {
            let Some(&requested) = allocator.requested.get(resource) else {
                continue;
            };
            let known = self.devices_of(resource);
            let is_usable = |id: &String| {
                known.is_none_or(|known| known.get(id).is_some_and(|device| device.healthy))
                    && !allocator.is_device_taken(resource, id)
            };
            if devices_are_in_use || (ids.len() as i64 == requested && ids.iter().all(is_usable)) {
                kept.devices.insert(resource.clone(), ids.clone());
            }
        }
        self.extend_container(container.uid, container.index, kept);
    }

    /// Gives a container as much as possible of what it couldn't keep.
    fn allocate_missing(&mut self, container: &Container) {
        let mut missing = self.managed_amounts(container.request);
        if let Some(kept) = self.container(container.uid, &container.request.container) {
            missing.retain(|resource, _| !kept.has(resource));
        }
        if container.observed.run_state == RunState::Running {
            // Devices can't be added to a running container.
            missing.retain(|resource, _| resource == "cpu" || is_memory(resource));
        }
        // CPUs can't be aligned with devices until the plugin has said where those are.
        if missing.keys().any(|resource| self.awaits_plugin(resource)) {
            return;
        }
        if self.try_allocate(container, missing.clone()) {
            return;
        }
        // One resource that is short must not cost the container the others. All kinds of memory
        // stay together, since they share one set of NUMA nodes.
        let (memory, others): (ResourceAmounts, ResourceAmounts) = missing
            .into_iter()
            .partition(|(resource, _)| is_memory(resource));
        for one in others {
            self.try_allocate(container, ResourceAmounts::from([one]));
        }
        self.try_allocate(container, memory);
    }

    /// Gives a container all of `requested` or nothing, and returns whether it succeeded.
    fn try_allocate(&mut self, container: &Container, requested: ResourceAmounts) -> bool {
        if requested.is_empty() {
            return true;
        }
        // A set of another size was the shared pool, so it is no reason to prefer those CPUs.
        let was_exclusive = container.observed.cpus.len() as i64 == container.request.amount("cpu");
        let preferred_cpus = if was_exclusive {
            &container.observed.cpus
        } else {
            &CpuSet::default()
        };
        let mut allocator = self.repair_allocator(container, requested);
        allocator.preferred_numa_nodes =
            &allocator.preferred_numa_nodes | &self.machine.numa_ids_of(preferred_cpus);
        let Ok(allocation) = allocator.allocate(None, preferred_cpus) else {
            return false;
        };
        self.extend_container(container.uid, container.index, allocation);
        true
    }

    fn repair_allocator(&self, container: &Container, requested: ResourceAmounts) -> Allocator<'_> {
        Allocator::for_container(
            self,
            container.uid,
            container.index,
            requested,
            Mode::Repair,
        )
    }
}
