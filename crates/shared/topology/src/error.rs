//! Why a node can't give a pod its exclusive CPUs, memory or devices.

use crate::is_memory;

/// Why a pod can't be admitted. `requester` is "container NAME", or "the pod" in the pod scope.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AllocationError {
    #[error(
        "{requester} asks for {requested} CPUs, and full-pcpus-only gives out cores of {threads} \
         threads"
    )]
    PartialCore {
        requester: String,
        requested: i64,
        threads: usize,
    },
    #[error(
        "{requester} asks for {requested} {}, and {free} are free",
        unit(.resource, *.full_pcpus_only)
    )]
    Insufficient {
        requester: String,
        resource: String,
        requested: i64,
        free: i64,
        full_pcpus_only: bool,
    },
    #[error(
        "{requester} would take the last CPU that strict-cpu-reservation leaves to other containers"
    )]
    LastSharedCpu { requester: String },
    #[error(
        "{requester} doesn't fit on {max_numa_nodes} NUMA node(s) under the topology policy \
         {policy}: {shortfall}"
    )]
    TopologyAffinity {
        requester: String,
        policy: &'static str,
        max_numa_nodes: usize,
        /// What the first few choices of NUMA nodes lack.
        shortfall: String,
    },
    #[error(
        "the memory of {requester} needs NUMA nodes that other pinned containers hold in other \
         groups"
    )]
    MemoryGroups { requester: String },
    #[error("the device plugin for {0} has not registered")]
    PluginNotRegistered(String),
}

/// The words that follow an amount of `resource` in a message.
pub(crate) fn unit(resource: &str, full_pcpus_only: bool) -> String {
    match resource {
        "cpu" if full_pcpus_only => "exclusive CPUs in whole cores".into(),
        "cpu" => "exclusive CPUs".into(),
        _ if is_memory(resource) => format!("bytes of {resource}"),
        _ => format!("of {resource}"),
    }
}

impl AllocationError {
    /// The `reason` that kubelet would put in the pod's status.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::PartialCore { .. }
            | Self::Insufficient {
                full_pcpus_only: true,
                ..
            } => "SMTAlignmentError",
            Self::TopologyAffinity { .. } => "TopologyAffinityError",
            _ => "UnexpectedAdmissionError",
        }
    }

    /// The words that follow "N node(s)" in the scheduler's FailedScheduling message.
    pub fn summary(&self) -> &'static str {
        match self {
            Self::PartialCore { .. } => "give out only whole cores",
            Self::Insufficient { resource, .. } if resource == "cpu" => {
                "didn't have enough exclusive CPUs free"
            }
            Self::Insufficient { resource, .. } if is_memory(resource) => {
                "didn't have enough memory free to pin"
            }
            Self::Insufficient { .. } | Self::PluginNotRegistered(_) => {
                "didn't have enough devices free"
            }
            Self::LastSharedCpu { .. } => "would have no shared CPU left",
            Self::TopologyAffinity { .. } | Self::MemoryGroups { .. } => {
                "couldn't align the pod to their NUMA nodes"
            }
        }
    }
}
