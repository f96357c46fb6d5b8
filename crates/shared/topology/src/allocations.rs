//! Which container has which CPUs, memory and devices on one node, and the admission of new pods.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_model::{CpuSet, Uid};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::allocator::{Allocator, Mode};
use crate::request::peak_amount;
use crate::{
    AllocationError, AllocationPolicy, DevicesByResource, ExclusiveRequest, MachineTopology,
    ResourceAmounts, is_memory,
};

/// Devices are left out of the annotation if they would take this many bytes, because all of a
/// Node's annotations must fit in 256 KiB.
const MAX_PUBLISHED_DEVICE_BYTES: usize = 64 << 10;

/// The exclusive resources of one node, and who has them.
///
/// Users and later releases read its JSON from the Node, so add fields but change no serialised
/// name.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct NodeAllocations {
    pub policy: AllocationPolicy,
    pub machine: MachineTopology,
    pub devices: DevicesByResource,
    pub pods: BTreeMap<Uid, PodAllocation>,
}

/// What one pod's containers have for themselves.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct PodAllocation {
    /// `NAMESPACE/NAME`.
    pub name: String,
    /// The containers in the order in which they start.
    #[serde(rename = "grants")]
    pub containers: Vec<ContainerAllocation>,
}

/// What one container has for itself.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct ContainerAllocation {
    pub container: String,
    /// See [`ExclusiveRequest::is_init`].
    #[serde(rename = "passing", skip_serializing_if = "std::ops::Not::not")]
    pub is_init: bool,
    #[serde(skip_serializing_if = "CpuSet::is_empty")]
    pub cpus: CpuSet,
    /// The NUMA nodes that `memory` comes from.
    #[serde(skip_serializing_if = "CpuSet::is_empty")]
    pub mems: CpuSet,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub memory: ResourceAmounts,
    /// Device IDs by resource name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub devices: BTreeMap<String, BTreeSet<String>>,
}

impl ContainerAllocation {
    /// Whether the container was given any of this resource.
    pub fn has(&self, resource: &str) -> bool {
        match resource {
            "cpu" => !self.cpus.is_empty(),
            _ => self.memory.contains_key(resource) || self.devices.contains_key(resource),
        }
    }

    pub(crate) fn has_device(&self, resource: &str, id: &str) -> bool {
        let ids = self.devices.get(resource);
        ids.is_some_and(|ids| ids.contains(id))
    }
}

impl NodeAllocations {
    /// The Node's annotation that holds [`Self::to_annotation`].
    pub const ANNOTATION: &str = "plimsoll.io/pinning";

    /// The annotation's text. For people who read it, it also lists the free and the shared CPUs.
    pub fn to_annotation(&self) -> String {
        let free = self.free_cpus();
        let numa_nodes = self.machine.numa_nodes.iter();
        let free_by_numa_node: BTreeMap<_, _> = numa_nodes
            .map(|(id, node)| (*id, &node.cpus & &free))
            .collect();
        let mut annotation = json!(self);
        annotation["free"] = json!(free_by_numa_node);
        annotation["shared"] = json!(self.shared_cpus());
        annotation["devices"] = self.published_devices();
        annotation.to_string()
    }

    /// The scheduler needs only devices that have a NUMA node, since no others affect alignment.
    fn published_devices(&self) -> Value {
        let with_topology = self.devices.iter().filter(|(_, devices)| {
            let mut devices = devices.iter().flatten();
            devices.any(|(_, device)| !device.numa_nodes.is_empty())
        });
        let published = json!(BTreeMap::from_iter(with_topology));
        if published.to_string().len() < MAX_PUBLISHED_DEVICE_BYTES {
            published
        } else {
            json!({})
        }
    }

    /// Reads a Node's annotation. It is ignored if the node runs kubelet, since it was then left
    /// behind by an earlier agent.
    pub fn from_annotation(annotation: Option<&str>, kubelet_version: &str) -> Option<Self> {
        if !kubelet_version.contains("+plimsoll") {
            return None;
        }
        serde_json::from_slice(annotation?.as_bytes()).ok()
    }

    /// Whether the node has anything to give out.
    pub fn is_active(&self) -> bool {
        self.policy.static_cpus || self.policy.static_memory || !self.devices.is_empty()
    }

    pub(crate) fn containers(&self) -> impl Iterator<Item = &ContainerAllocation> {
        self.pods.values().flat_map(|pod| &pod.containers)
    }

    pub fn container(&self, uid: &Uid, name: &str) -> Option<&ContainerAllocation> {
        let containers = &self.pods.get(uid)?.containers;
        containers.iter().find(|it| it.container == name)
    }

    /// The CPUs that containers have for themselves.
    pub fn exclusive_cpus(&self) -> CpuSet {
        self.containers().map(|it| &it.cpus).collect()
    }

    /// The CPUs that can still be given out. There are none without the static policy.
    pub fn free_cpus(&self) -> CpuSet {
        if self.policy.static_cpus {
            &self.allocatable_cpus() - &self.exclusive_cpus()
        } else {
            CpuSet::default()
        }
    }

    pub(crate) fn allocatable_cpus(&self) -> CpuSet {
        &self.machine.cpus() - &self.policy.reserved_cpus
    }

    /// The shared pool, where every container without exclusive CPUs runs. It is never empty.
    pub fn shared_cpus(&self) -> CpuSet {
        if self.policy.static_cpus && self.policy.strict_cpu_reservation {
            self.free_cpus()
        } else {
            &self.machine.cpus() - &self.exclusive_cpus()
        }
    }

    /// The part of a request that this node gives out exclusively, under its policy and plugins.
    pub fn managed_amounts(&self, request: &ExclusiveRequest) -> ResourceAmounts {
        let is_managed = |resource: &str| match resource {
            "cpu" => self.policy.static_cpus,
            _ if is_memory(resource) => self.policy.static_memory,
            _ => self.devices.contains_key(resource),
        };
        request
            .amounts
            .iter()
            .filter(|(resource, _)| is_managed(resource))
            .map(|(resource, amount)| (resource.clone(), *amount))
            .collect()
    }

    /// Whether this node would give a pod with these requests anything exclusively.
    pub fn manages_any(&self, requests: &[ExclusiveRequest]) -> bool {
        requests
            .iter()
            .any(|request| !self.managed_amounts(request).is_empty())
    }

    /// Gives a new pod all that it requests, or nothing. `name` is `NAMESPACE/NAME`.
    pub fn admit(
        &mut self,
        uid: &Uid,
        name: &str,
        requests: &[ExclusiveRequest],
    ) -> Result<(), AllocationError> {
        if !self.manages_any(requests) {
            return Ok(());
        }
        self.add_pod(uid, name, requests);
        let outcome = self.allocate_containers(uid, requests);
        if outcome.is_err() {
            self.pods.remove(uid);
        }
        outcome
    }

    fn allocate_containers(
        &mut self,
        uid: &Uid,
        requests: &[ExclusiveRequest],
    ) -> Result<(), AllocationError> {
        let pod_numa_nodes = self.pod_numa_nodes(uid, requests)?;
        for (index, request) in requests.iter().enumerate() {
            let requested = self.managed_amounts(request);
            let allocator = Allocator::for_container(self, uid, index, requested, Mode::Admission);
            let allocation = allocator.allocate(pod_numa_nodes.as_ref(), &CpuSet::default())?;
            self.extend_container(uid, index, allocation);
        }
        Ok(())
    }

    /// Chooses the NUMA nodes for a whole pod, if the topology scope is `pod`.
    fn pod_numa_nodes(
        &self,
        uid: &Uid,
        requests: &[ExclusiveRequest],
    ) -> Result<Option<CpuSet>, AllocationError> {
        if !self.policy.pod_scope {
            return Ok(None);
        }
        let mut requested: ResourceAmounts = requests
            .iter()
            .flat_map(|request| self.managed_amounts(request))
            .collect();
        for (resource, amount) in &mut requested {
            *amount = peak_amount(requests.iter().map(|it| (it.is_init, it.amount(resource))));
        }
        let numa_nodes = Allocator::for_pod(self, uid, requested).choose_numa_nodes(None)?;
        Ok(Some(numa_nodes))
    }

    /// Adds a pod whose containers have nothing yet.
    pub(crate) fn add_pod(&mut self, uid: &Uid, name: &str, requests: &[ExclusiveRequest]) {
        let containers = requests.iter().map(|request| ContainerAllocation {
            container: request.container.clone(),
            is_init: request.is_init,
            ..ContainerAllocation::default()
        });
        let pod = PodAllocation {
            name: name.into(),
            containers: containers.collect(),
        };
        self.pods.insert(uid.clone(), pod);
    }

    /// Adds `more` to what the pod's container at `index` has.
    pub(crate) fn extend_container(&mut self, uid: &Uid, index: usize, more: ContainerAllocation) {
        let pod = self.pods.get_mut(uid);
        if let Some(allocation) = pod.and_then(|pod| pod.containers.get_mut(index)) {
            allocation.cpus = &allocation.cpus | &more.cpus;
            allocation.mems = &allocation.mems | &more.mems;
            allocation.memory.extend(more.memory);
            allocation.devices.extend(more.devices);
        }
    }
}
