//! Why a container can't have its exclusive resources yet.

use plimsoll_model::Uid;
use plimsoll_node_plugins::DevicePluginError;
use plimsoll_topology::AllocationError;

/// The reason that a container shows while it waits for CPUs, memory or devices.
pub const WAITING_FOR_RESOURCES: &str = "WaitingForResources";

/// The start that meets one of these is tried again.
#[derive(Debug, thiserror::Error)]
pub enum ResourceError {
    #[error("waiting for {0} exclusive CPUs to come free")]
    NoFreeCpus(i64),
    #[error("waiting for {bytes} bytes of {resource} to come free")]
    NoFreeMemory { resource: String, bytes: i64 },
    #[error("waiting for {count} healthy devices of {resource}")]
    NoHealthyDevices { resource: String, count: i64 },
    #[error("waiting for container {container} of pod {pod} to leave its CPUs")]
    CpusStillInUse { pod: Uid, container: String },
    #[error(transparent)]
    Allocation(#[from] AllocationError),
    #[error(transparent)]
    Plugin(#[from] DevicePluginError),
}
