//! The pod resources API. Network plugins and exporters read from it which CPUs, memory and devices
//! each container has, and which the node can allocate.

use std::io;
use std::path::Path;

use plimsoll_model::{CpuSet, Uid};
use plimsoll_topology::{ContainerAllocation, NodeAllocations, ResourceAmounts};
use tokio::sync::watch;
use tonic::{Request, Response, Status};

use crate::grpc;
use crate::proto::pod_resources::pod_resources_lister_server::{
    PodResourcesLister, PodResourcesListerServer,
};
use crate::proto::pod_resources::{
    AllocatableResources, ContainerDevices, ContainerMemory, ContainerResources, Empty, GetRequest,
    GetResponse, ListResponse, NumaNode, PodResources, TopologyInfo,
};

/// A pod that the API lists, which is one that hasn't terminated.
pub struct ListedPod {
    pub uid: Uid,
    pub namespace: String,
    pub name: String,
    /// The names of its sidecars and regular containers.
    pub containers: Vec<String>,
}

struct PodResourcesService {
    allocations: watch::Receiver<NodeAllocations>,
    list_pods: Box<dyn Fn() -> Vec<ListedPod> + Send + Sync>,
}

/// Serves the API in the background, on a socket at `path`.
pub fn serve(
    path: &Path,
    allocations: watch::Receiver<NodeAllocations>,
    list_pods: impl Fn() -> Vec<ListedPod> + Send + Sync + 'static,
) -> io::Result<()> {
    let service = PodResourcesListerServer::new(PodResourcesService {
        allocations,
        list_pods: Box::new(list_pods),
    });
    tokio::spawn(grpc::serve(path, service)?);
    Ok(())
}

#[tonic::async_trait]
impl PodResourcesLister for PodResourcesService {
    async fn list(&self, _: Request<Empty>) -> Result<Response<ListResponse>, Status> {
        let pods = (self.list_pods)()
            .into_iter()
            .map(|pod| pod_resources(&self.allocations.borrow(), pod))
            .collect();
        Ok(Response::new(ListResponse { pods }))
    }

    async fn get(&self, request: Request<GetRequest>) -> Result<Response<GetResponse>, Status> {
        let GetRequest { name, namespace } = request.into_inner();
        let found = (self.list_pods)()
            .into_iter()
            .find(|pod| pod.name == name && pod.namespace == namespace);
        let pod = found.ok_or_else(|| {
            Status::not_found(format!("pod {name} in namespace {namespace} not found"))
        })?;
        Ok(Response::new(GetResponse {
            pod: Some(pod_resources(&self.allocations.borrow(), pod)),
        }))
    }

    async fn get_allocatable_resources(
        &self,
        _: Request<Empty>,
    ) -> Result<Response<AllocatableResources>, Status> {
        let allocations = &*self.allocations.borrow();
        Ok(Response::new(AllocatableResources {
            devices: healthy_devices(allocations),
            cpu_ids: ids(&(&allocations.free_cpus() | &allocations.exclusive_cpus())),
            memory: allocatable_memory(allocations),
        }))
    }
}

fn healthy_devices(allocations: &NodeAllocations) -> Vec<ContainerDevices> {
    let mut healthy = Vec::new();
    for (resource, devices) in &allocations.devices {
        for (id, device) in devices.iter().flatten() {
            if device.healthy {
                healthy.push(container_device(allocations, resource, id));
            }
        }
    }
    healthy
}

/// Each NUMA node's memory less what is reserved. It is listed only under the static memory policy.
fn allocatable_memory(allocations: &NodeAllocations) -> Vec<ContainerMemory> {
    let policy = &allocations.policy;
    if !policy.static_memory {
        return Vec::new();
    }
    let mut allocatable = Vec::new();
    for (id, numa_node) in &allocations.machine.numa_nodes {
        let mut amounts = numa_node.memory.clone();
        for (resource, reserved) in policy.reserved_memory.get(id).into_iter().flatten() {
            if let Some(bytes) = amounts.get_mut(resource) {
                *bytes -= reserved;
            }
        }
        allocatable.extend(container_memory(&amounts, &CpuSet::from_iter([*id])));
    }
    allocatable
}

fn pod_resources(allocations: &NodeAllocations, pod: ListedPod) -> PodResources {
    let nothing = ContainerAllocation::default();
    let container_resources = |name: String| {
        let assigned = allocations.container(&pod.uid, &name).unwrap_or(&nothing);
        let mut devices = Vec::new();
        for (resource, device_ids) in &assigned.devices {
            for id in device_ids {
                devices.push(container_device(allocations, resource, id));
            }
        }
        ContainerResources {
            name,
            devices,
            cpu_ids: ids(&assigned.cpus),
            memory: container_memory(&assigned.memory, &assigned.mems),
        }
    };
    let containers = pod.containers.into_iter().map(container_resources);
    PodResources {
        name: pod.name,
        namespace: pod.namespace,
        containers: containers.collect(),
    }
}

fn container_device(allocations: &NodeAllocations, resource: &str, id: &str) -> ContainerDevices {
    let device = allocations
        .devices
        .get(resource)
        .and_then(|devices| devices.as_ref()?.get(id));
    ContainerDevices {
        resource_name: resource.into(),
        device_ids: vec![id.into()],
        topology: device.and_then(|device| topology(&device.numa_nodes)),
    }
}

fn container_memory(amounts: &ResourceAmounts, numa_nodes: &CpuSet) -> Vec<ContainerMemory> {
    amounts
        .iter()
        .filter(|(_, bytes)| **bytes > 0)
        .map(|(resource, bytes)| ContainerMemory {
            memory_type: resource.clone(),
            size: *bytes as u64,
            topology: topology(numa_nodes),
        })
        .collect()
}

fn topology(numa_nodes: &CpuSet) -> Option<TopologyInfo> {
    let nodes = Vec::from_iter(numa_nodes.iter().map(|id| NumaNode { id: id.into() }));
    (!nodes.is_empty()).then_some(TopologyInfo { nodes })
}

fn ids(set: &CpuSet) -> Vec<i64> {
    set.iter().map(i64::from).collect()
}
