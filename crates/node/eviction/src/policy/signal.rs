//! Eviction signals, such as `memory.available`, and their observed values.

/// A resource that the node can run low on. The order is of rising urgency: a lack of memory does
/// harm soonest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StarvedResource {
    Disk,
    Pids,
    Memory,
}

/// A file system that signals refer to. Any two of them may be the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FsKind {
    Node,
    Image,
    Container,
}

/// A quantity of the node that thresholds can be set on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    MemoryAvailable,
    /// The memory that is left under the limit of the cgroup that holds all pods.
    AllocatableMemoryAvailable,
    NodeFsAvailable,
    NodeFsInodesFree,
    ImageFsAvailable,
    ImageFsInodesFree,
    ContainerFsAvailable,
    ContainerFsInodesFree,
    PidAvailable,
    /// The PIDs that are left under the limit of the cgroup that holds all pods.
    AllocatablePidAvailable,
}

impl Signal {
    pub const ALL: [Self; 10] = [
        Self::MemoryAvailable,
        Self::AllocatableMemoryAvailable,
        Self::NodeFsAvailable,
        Self::NodeFsInodesFree,
        Self::ImageFsAvailable,
        Self::ImageFsInodesFree,
        Self::ContainerFsAvailable,
        Self::ContainerFsInodesFree,
        Self::PidAvailable,
        Self::AllocatablePidAvailable,
    ];

    /// The signal's name in kubelet's configuration and messages.
    pub fn name(self) -> &'static str {
        match self {
            Self::MemoryAvailable => "memory.available",
            Self::AllocatableMemoryAvailable => "allocatableMemory.available",
            Self::NodeFsAvailable => "nodefs.available",
            Self::NodeFsInodesFree => "nodefs.inodesFree",
            Self::ImageFsAvailable => "imagefs.available",
            Self::ImageFsInodesFree => "imagefs.inodesFree",
            Self::ContainerFsAvailable => "containerfs.available",
            Self::ContainerFsInodesFree => "containerfs.inodesFree",
            Self::PidAvailable | Self::AllocatablePidAvailable => "pid.available",
        }
    }

    /// The name under which its thresholds are configured. As in kubelet, containerfs uses those of
    /// nodefs.
    pub fn config_name(self) -> &'static str {
        match self {
            Self::ContainerFsAvailable => Self::NodeFsAvailable.name(),
            Self::ContainerFsInodesFree => Self::NodeFsInodesFree.name(),
            other => other.name(),
        }
    }

    pub fn resource(self) -> StarvedResource {
        match self {
            Self::MemoryAvailable | Self::AllocatableMemoryAvailable => StarvedResource::Memory,
            Self::PidAvailable | Self::AllocatablePidAvailable => StarvedResource::Pids,
            _ => StarvedResource::Disk,
        }
    }

    /// The resource's name in messages, and in pods' requests if it can be requested.
    pub fn resource_name(self) -> &'static str {
        match self {
            Self::MemoryAvailable | Self::AllocatableMemoryAvailable => "memory",
            Self::NodeFsAvailable | Self::ImageFsAvailable | Self::ContainerFsAvailable => {
                "ephemeral-storage"
            }
            Self::NodeFsInodesFree | Self::ImageFsInodesFree | Self::ContainerFsInodesFree => {
                "inodes"
            }
            Self::PidAvailable | Self::AllocatablePidAvailable => "pids",
        }
    }

    /// Whether the signal counts bytes, as opposed to inodes or PIDs.
    pub fn is_bytes(self) -> bool {
        matches!(
            self,
            Self::MemoryAvailable
                | Self::AllocatableMemoryAvailable
                | Self::NodeFsAvailable
                | Self::ImageFsAvailable
                | Self::ContainerFsAvailable
        )
    }

    /// The file system that the signal measures, if any.
    pub fn filesystem(self) -> Option<FsKind> {
        match self {
            Self::NodeFsAvailable | Self::NodeFsInodesFree => Some(FsKind::Node),
            Self::ImageFsAvailable | Self::ImageFsInodesFree => Some(FsKind::Image),
            Self::ContainerFsAvailable | Self::ContainerFsInodesFree => Some(FsKind::Container),
            Self::MemoryAvailable
            | Self::AllocatableMemoryAvailable
            | Self::PidAvailable
            | Self::AllocatablePidAvailable => None,
        }
    }
}

/// One signal's value at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Observation {
    pub available: u64,
    pub capacity: u64,
    /// For memory, the part of `available` that holds cache.
    pub cache: u64,
}

/// All signals at one moment. A signal is missing if it has no threshold or couldn't be read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Observations([Option<Observation>; Signal::ALL.len()]);

impl Observations {
    pub fn get(&self, signal: Signal) -> Option<Observation> {
        *self.0.get(signal as usize)?
    }

    pub fn set(&mut self, signal: Signal, observation: Option<Observation>) {
        if let Some(slot) = self.0.get_mut(signal as usize) {
            *slot = observation;
        }
    }

    #[cfg(test)]
    pub fn of(levels: &[(Signal, u64, u64)]) -> Self {
        let mut observations = Self::default();
        for &(signal, available, capacity) in levels {
            observations.set(
                signal,
                Some(Observation {
                    available,
                    capacity,
                    cache: 0,
                }),
            );
        }
        observations
    }
}
