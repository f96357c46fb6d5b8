//! What is measured of the node.

/// In rising order of urgency: a lack of memory does harm soonest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Disk,
    Pids,
    Memory,
}

/// The file systems that Kubernetes calls nodefs, imagefs and containerfs. Any of them may be one
/// and the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disk {
    Node,
    Images,
    Containers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Memory,
    /// Under the limit of the cgroup that holds all pods.
    PodsMemory,
    NodeBytes,
    NodeInodes,
    ImageBytes,
    ImageInodes,
    ContainerBytes,
    ContainerInodes,
    Pids,
    /// Likewise.
    PodsPids,
}

impl Signal {
    pub const ALL: [Self; 10] = [
        Self::Memory,
        Self::PodsMemory,
        Self::NodeBytes,
        Self::NodeInodes,
        Self::ImageBytes,
        Self::ImageInodes,
        Self::ContainerBytes,
        Self::ContainerInodes,
        Self::Pids,
        Self::PodsPids,
    ];

    /// As the settings name it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory.available",
            Self::PodsMemory => "allocatableMemory.available",
            Self::NodeBytes => "nodefs.available",
            Self::NodeInodes => "nodefs.inodesFree",
            Self::ImageBytes => "imagefs.available",
            Self::ImageInodes => "imagefs.inodesFree",
            Self::ContainerBytes => "containerfs.available",
            Self::ContainerInodes => "containerfs.inodesFree",
            Self::Pids | Self::PodsPids => "pid.available",
        }
    }

    /// The name under which its thresholds are set. As in kubelet, containerfs takes those of
    /// nodefs.
    pub fn setting(self) -> &'static str {
        match self {
            Self::ContainerBytes => Self::NodeBytes.name(),
            Self::ContainerInodes => Self::NodeInodes.name(),
            other => other.name(),
        }
    }

    pub fn resource(self) -> Resource {
        match self {
            Self::Memory | Self::PodsMemory => Resource::Memory,
            Self::Pids | Self::PodsPids => Resource::Pids,
            _ => Resource::Disk,
        }
    }

    /// As messages name what runs short, and as pods request it if they can.
    pub fn resource_name(self) -> &'static str {
        match self {
            Self::Memory | Self::PodsMemory => "memory",
            Self::NodeBytes | Self::ImageBytes | Self::ContainerBytes => "ephemeral-storage",
            Self::NodeInodes | Self::ImageInodes | Self::ContainerInodes => "inodes",
            Self::Pids | Self::PodsPids => "pids",
        }
    }

    pub fn is_bytes(self) -> bool {
        matches!(
            self,
            Self::Memory
                | Self::PodsMemory
                | Self::NodeBytes
                | Self::ImageBytes
                | Self::ContainerBytes
        )
    }

    pub fn disk(self) -> Option<Disk> {
        match self {
            Self::NodeBytes | Self::NodeInodes => Some(Disk::Node),
            Self::ImageBytes | Self::ImageInodes => Some(Disk::Images),
            Self::ContainerBytes | Self::ContainerInodes => Some(Disk::Containers),
            Self::Memory | Self::PodsMemory | Self::Pids | Self::PodsPids => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Level {
    pub available: u64,
    pub capacity: u64,
    /// The part of the available memory that holds cache.
    pub cache: u64,
}

/// One look at the node. A signal is missing where it wasn't wanted, or couldn't be read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Readings([Option<Level>; Signal::ALL.len()]);

impl Readings {
    pub fn get(&self, signal: Signal) -> Option<Level> {
        *self.0.get(signal as usize)?
    }

    pub fn set(&mut self, signal: Signal, level: Option<Level>) {
        if let Some(reading) = self.0.get_mut(signal as usize) {
            *reading = level;
        }
    }

    #[cfg(test)]
    pub fn of(levels: &[(Signal, u64, u64)]) -> Self {
        let mut readings = Self::default();
        for &(signal, available, capacity) in levels {
            readings.set(
                signal,
                Some(Level {
                    available,
                    capacity,
                    cache: 0,
                }),
            );
        }
        readings
    }
}
