//! The node's signals. Each takes a few small reads, whatever the number of pods.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use plimsoll_base::Backoff;
use plimsoll_node_config::NodeSettings;
use plimsoll_node_stats::{Cgroup, Memory, StatsReader, disk};
use tokio::sync::SetOnce;

use crate::decide::{
    layout::Layout,
    signal::{Disk, Level, Signal},
};

pub struct Gauges {
    pub reader: StatsReader,
    pub runtime: plimsoll_cri::RuntimeClient,
    pub pods: Option<Cgroup>,
    root: PathBuf,
    /// Set if the logs are on another file system than `root`.
    logs: Option<PathBuf>,
    /// Set once the runtime has told.
    store: SetOnce<Store>,
}

/// Where the runtime keeps images and writable layers.
struct Store {
    images: PathBuf,
    containers: PathBuf,
    layout: Layout,
}

impl Gauges {
    pub fn new(
        settings: &NodeSettings,
        reader: StatsReader,
        runtime: plimsoll_cri::RuntimeClient,
    ) -> Self {
        let root = settings.root_dir.clone();
        let logs = settings
            .pod_logs_dir
            .ancestors()
            .find(|folder| folder.exists());
        let logs = logs
            .filter(|logs| device(logs) != device(&root))
            .map(Path::to_owned);
        Self {
            pods: reader.all_pods(),
            reader,
            runtime,
            root,
            logs,
            store: SetOnce::new(),
        }
    }

    pub async fn find_store(&self) {
        let mut pauses = Backoff::default();
        loop {
            if let Some(store) = self.ask_for_store().await {
                return drop(self.store.set(store));
            }
            tracing::warn!(
                "the runtime hasn't said where its images are, so nothing is evicted for disk yet"
            );
            pauses.wait().await;
        }
    }

    async fn ask_for_store(&self) -> Option<Store> {
        let told = disk::runtime_store(&self.runtime).await?;
        // A folder may be made only with the first image.
        let nearest = |folder: PathBuf| {
            folder
                .ancestors()
                .find(|folder| folder.exists())
                .map(Path::to_owned)
        };
        let (images, containers) = (nearest(told.images.0)?, nearest(told.containers.0)?);
        let layout = Layout {
            node: device(&self.root)?,
            images: device(&images)?,
            containers: device(&containers)?,
        };
        Some(Store {
            images,
            containers,
            layout,
        })
    }

    /// Waits until the runtime has told. A guess could remove images, or evict a pod, for a disk
    /// that they aren't on.
    pub async fn layout(&self) -> Layout {
        self.store.wait().await.layout
    }

    /// `None` if it isn't known yet, or is the writable layers' and another signal watches it.
    fn folder(&self, disk: Disk) -> Option<&PathBuf> {
        match disk {
            Disk::Node => Some(&self.root),
            Disk::Images => Some(&self.store.get()?.images),
            Disk::Containers => Some(
                &self
                    .store
                    .get()
                    .filter(|store| store.layout.has_own_container_disk())?
                    .containers,
            ),
        }
    }

    pub fn read(&self, signal: Signal) -> Option<Level> {
        let level = |available, capacity| Level {
            available,
            capacity,
            cache: 0,
        };
        let cache = |memory: &Memory| memory.reclaimable() + memory.unwritten;
        match signal {
            Signal::Memory => {
                let node = self.reader.node_memory()?;
                Some(Level {
                    cache: cache(&node.memory),
                    ..level(node.available + node.memory.unwritten, node.capacity)
                })
            }
            Signal::PodsMemory => {
                let pods = self.pods.as_ref()?;
                let (limit, memory) = (pods.memory_limit()?, pods.memory()?);
                Some(Level {
                    cache: cache(&memory),
                    ..level(limit.saturating_sub(held(&memory)), limit)
                })
            }
            Signal::Pids => self
                .reader
                .node_tasks()
                .map(|(tasks, most)| level(most.saturating_sub(tasks), most)),
            Signal::PodsPids => {
                let pods = self.pods.as_ref()?;
                let most = std::fs::read_to_string(pods.folder("pids")?.join("pids.max")).ok()?;
                let most: u64 = most.trim().parse().ok()?;
                Some(level(most.saturating_sub(pods.tasks()?), most))
            }
            _ => {
                let disk = disk::filesystem(self.folder(signal.disk()?)?).ok()?;
                let (bytes, inodes) = (
                    (disk.available_bytes, disk.capacity_bytes),
                    (disk.free_inodes, disk.inodes),
                );
                let (available, capacity) = if signal.is_bytes() { bytes } else { inodes };
                // Such as btrfs's inodes, which have no limit.
                (capacity > 0).then(|| level(available, capacity))
            }
        }
    }

    /// The bytes left on each file system that pods write to.
    pub fn room(&self) -> [Option<u64>; 3] {
        let apart = self
            .store
            .get()
            .filter(|store| store.layout.containers != store.layout.node);
        [
            Some(&self.root),
            self.logs.as_ref(),
            apart.map(|store| &store.containers),
        ]
        .map(|path| Some(disk::filesystem(path?).ok()?.available_bytes))
    }
}

/// What only an eviction would free. A pod that writes a large file fills the cache with pages that
/// await the disk.
pub fn held(memory: &Memory) -> u64 {
    memory.working_set.saturating_sub(memory.unwritten)
}

fn device(path: &Path) -> Option<u64> {
    path.metadata().map(|found| found.dev()).ok()
}
