//! Reads the node's eviction signals. Each takes a few small reads, whatever the number of pods.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use plimsoll_base::Backoff;
use plimsoll_cri::RuntimeClient;
use plimsoll_node_config::NodeSettings;
use plimsoll_node_stats::{Cgroup, MemoryUsage, StatsReader, disk};
use tokio::sync::SetOnce;

use crate::policy::{
    filesystems::Filesystems,
    signal::{FsKind, Observation, Signal},
};

/// Reads signals from the kernel, and knows which file system each one refers to.
pub struct SignalReader {
    pub reader: StatsReader,
    pub runtime: RuntimeClient,
    /// The cgroup that holds all pods. `None` if `cgroupsPerQOS` is off.
    pub pods_cgroup: Option<Cgroup>,
    root: PathBuf,
    /// The pods' log folder, if it is on another file system than `root`.
    logs: Option<PathBuf>,
    /// Set once the runtime has answered.
    runtime_storage: SetOnce<RuntimeStorage>,
}

/// Where the runtime keeps images and writable layers.
struct RuntimeStorage {
    images: PathBuf,
    containers: PathBuf,
    filesystems: Filesystems,
}

impl SignalReader {
    pub fn new(settings: &NodeSettings, reader: StatsReader, runtime: RuntimeClient) -> Self {
        let root = settings.root_dir.clone();
        let logs =
            nearest_existing(&settings.pod_logs_dir).filter(|logs| device(logs) != device(&root));
        Self {
            pods_cgroup: reader.all_pods(),
            reader,
            runtime,
            root,
            logs,
            runtime_storage: SetOnce::new(),
        }
    }

    /// Asks the runtime where it keeps images and writable layers, until it answers.
    pub async fn find_runtime_storage(&self) {
        let mut backoff = Backoff::default();
        loop {
            if let Some(storage) = self.ask_runtime().await {
                let _ = self.runtime_storage.set(storage);
                return;
            }
            tracing::warn!(
                "the runtime hasn't said where its images are, so nothing is evicted for disk yet"
            );
            backoff.wait().await;
        }
    }

    async fn ask_runtime(&self) -> Option<RuntimeStorage> {
        let reported = disk::runtime_filesystems(&self.runtime).await?;
        // The runtime may create these folders only with its first image.
        let images = nearest_existing(&reported.images.folder)?;
        let containers = nearest_existing(&reported.containers.folder)?;
        let filesystems = Filesystems {
            nodefs: device(&self.root)?,
            imagefs: device(&images)?,
            containerfs: device(&containers)?,
        };
        Some(RuntimeStorage {
            images,
            containers,
            filesystems,
        })
    }

    /// Waits until the runtime has answered. Acting on a guess could remove images, or evict a pod,
    /// because of a disk that they aren't on.
    pub async fn filesystems(&self) -> Filesystems {
        self.runtime_storage.wait().await.filesystems
    }

    /// Returns `None` if the signal can't be read, or doesn't apply to this node.
    pub fn read(&self, signal: Signal) -> Option<Observation> {
        let cache = |memory: &MemoryUsage| memory.reclaimable() + memory.unwritten;
        let pids = |used: u64, limit: u64| Observation {
            available: limit.saturating_sub(used),
            capacity: limit,
            cache: 0,
        };
        match signal {
            Signal::MemoryAvailable => {
                let node = self.reader.node_memory()?;
                Some(Observation {
                    available: node.available + node.memory.unwritten,
                    capacity: node.capacity,
                    cache: cache(&node.memory),
                })
            }
            Signal::AllocatableMemoryAvailable => {
                let cgroup = self.pods_cgroup.as_ref()?;
                let limit = cgroup.memory_limit()?;
                let memory = cgroup.memory()?;
                Some(Observation {
                    available: limit.saturating_sub(unreclaimable(&memory)),
                    capacity: limit,
                    cache: cache(&memory),
                })
            }
            Signal::PidAvailable => {
                let tasks = self.reader.node_tasks()?;
                Some(pids(tasks.current, tasks.limit))
            }
            Signal::AllocatablePidAvailable => {
                let cgroup = self.pods_cgroup.as_ref()?;
                let limit = cgroup.task_limit()?;
                Some(pids(cgroup.tasks()?, limit))
            }
            _ => self.read_filesystem(signal),
        }
    }

    fn read_filesystem(&self, signal: Signal) -> Option<Observation> {
        let filesystem = disk::filesystem(self.folder(signal.filesystem()?)?).ok()?;
        let (available, capacity) = if signal.is_bytes() {
            (filesystem.available_bytes, filesystem.capacity_bytes)
        } else {
            (filesystem.free_inodes, filesystem.inodes)
        };
        // A capacity of 0 means no limit, as with the inodes of btrfs.
        (capacity > 0).then_some(Observation {
            available,
            capacity,
            cache: 0,
        })
    }

    /// Returns a folder on the file system. It is `None` until the runtime has answered, and for a
    /// containerfs that another signal already covers.
    fn folder(&self, filesystem: FsKind) -> Option<&PathBuf> {
        match filesystem {
            FsKind::Node => Some(&self.root),
            FsKind::Image => Some(&self.runtime_storage.get()?.images),
            FsKind::Container => {
                let storage = self.runtime_storage.get()?;
                storage
                    .filesystems
                    .has_dedicated_containerfs()
                    .then_some(&storage.containers)
            }
        }
    }

    /// The bytes that are left on each file system that pods write to: for volumes, logs and
    /// layers.
    pub fn available_disk_bytes(&self) -> [Option<u64>; 3] {
        let layers = self
            .runtime_storage
            .get()
            .filter(|storage| storage.filesystems.containerfs != storage.filesystems.nodefs)
            .map(|storage| &storage.containers);
        [Some(&self.root), self.logs.as_ref(), layers]
            .map(|path| Some(disk::filesystem(path?).ok()?.available_bytes))
    }
}

/// The memory that only an eviction would free. It leaves out dirty pages, with which a pod that
/// writes a large file fills the cache for a while.
pub fn unreclaimable(memory: &MemoryUsage) -> u64 {
    memory.working_set.saturating_sub(memory.unwritten)
}

fn device(path: &Path) -> Option<u64> {
    path.metadata().map(|found| found.dev()).ok()
}

fn nearest_existing(path: &Path) -> Option<PathBuf> {
    path.ancestors()
        .find(|folder| folder.exists())
        .map(Path::to_owned)
}
