//! Why a pod can't be given what it needs.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "{asker} asks for {wanted} CPUs, and full-pcpus-only gives out cores of {threads} threads"
    )]
    PartOfCore {
        asker: String,
        wanted: i64,
        threads: usize,
    },
    #[error("{asker} asks for {wanted} {}, and {free} are free", unit(.resource, *.whole_cores))]
    Short {
        asker: String,
        resource: String,
        wanted: i64,
        free: i64,
        whole_cores: bool,
    },
    #[error(
        "{asker} would take the last CPU that strict-cpu-reservation leaves to other containers"
    )]
    LastSharedCpu { asker: String },
    /// `span` is how many NUMA nodes it may have.
    #[error(
        "{asker} doesn't fit on {span} NUMA node(s) under the topology policy {policy}: \
         {shortfall}"
    )]
    Unaligned {
        asker: String,
        policy: &'static str,
        span: usize,
        shortfall: String,
    },
    #[error(
        "the memory of {asker} needs NUMA nodes that other pinned containers hold in other groups"
    )]
    MemoryGroups { asker: String },
    #[error("the device plugin for {0} has not registered")]
    NoPlugin(String),
}

pub(crate) fn unit(resource: &str, whole_cores: bool) -> String {
    match resource {
        "cpu" if whole_cores => "exclusive CPUs in whole cores".into(),
        "cpu" => "exclusive CPUs".into(),
        _ if crate::is_memory(resource) => format!("bytes of {resource}"),
        _ => format!("of {resource}"),
    }
}

impl Refusal {
    /// For a pod's status, in kubelet's words.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::PartOfCore { .. }
            | Self::Short {
                whole_cores: true, ..
            } => "SMTAlignmentError",
            Self::Unaligned { .. } => "TopologyAffinityError",
            _ => "UnexpectedAdmissionError",
        }
    }

    /// What the scheduler says of all such nodes together, after "node(s)".
    pub fn summary(&self) -> &'static str {
        match self {
            Self::PartOfCore { .. } => "give out only whole cores",
            Self::Short { resource, .. } if resource == "cpu" => {
                "didn't have enough exclusive CPUs free"
            }
            Self::Short { resource, .. } if crate::is_memory(resource) => {
                "didn't have enough memory free to pin"
            }
            Self::Short { .. } | Self::NoPlugin(_) => "didn't have enough devices free",
            Self::LastSharedCpu { .. } => "would have no shared CPU left",
            Self::Unaligned { .. } | Self::MemoryGroups { .. } => {
                "couldn't align the pod to their NUMA nodes"
            }
        }
    }
}
