//! The node's signals. Each takes a few small reads, whatever the number of pods.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use plimsoll_api::Backoff;
use plimsoll_node_config::Settings;
use plimsoll_node_stats::{Cgroup, Memory, Reader, disk};

use crate::decide::signal::{Level, Signal};

pub struct Gauges {
    pub reader: Reader,
    pub runtime: plimsoll_cri::Runtime,
    pub pods: Option<Cgroup>,
    root: PathBuf,
    /// Set if the logs are on another file system than `root`.
    logs: Option<PathBuf>,
    /// Once the runtime has told, with whether it is on another file system than `root`.
    images: OnceLock<(PathBuf, bool)>,
}

impl Gauges {
    pub fn new(settings: &Settings, reader: Reader, runtime: plimsoll_cri::Runtime) -> Self {
        let root = settings.root_dir.clone();
        let logs = settings.pod_logs_dir.ancestors().find(|folder| folder.exists());
        let logs = logs.filter(|logs| are_apart(logs, &root)).map(Path::to_owned);
        Self { pods: reader.all_pods(), reader, runtime, root, logs, images: OnceLock::new() }
    }

    pub async fn find_images(&self) {
        let mut pauses = Backoff::default();
        loop {
            // The folder may be made only with the first image.
            if let Some((folder, _)) = disk::images(&self.runtime).await
                && let Some(folder) = folder.ancestors().find(|folder| folder.exists())
            {
                self.images.get_or_init(|| (folder.to_owned(), are_apart(folder, &self.root)));
                return;
            }
            tracing::warn!("the runtime hasn't said where its images are, so their file system isn't watched yet");
            pauses.wait().await;
        }
    }

    /// Whether images and writable layers have a file system of their own.
    pub fn layers_are_apart(&self) -> bool {
        self.images.get().is_some_and(|(_, apart)| *apart)
    }

    pub fn read(&self, signal: Signal) -> Option<Level> {
        let level = |available, capacity| Level { available, capacity, cache: 0 };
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
                Some(Level { cache: cache(&memory), ..level(limit.saturating_sub(held(&memory)), limit) })
            }
            Signal::Pids => self.reader.node_tasks().map(|(tasks, most)| level(most.saturating_sub(tasks), most)),
            Signal::PodsPids => {
                let pods = self.pods.as_ref()?;
                let most = std::fs::read_to_string(pods.folder("pids")?.join("pids.max")).ok()?;
                let most: u64 = most.trim().parse().ok()?;
                Some(level(most.saturating_sub(pods.tasks()?), most))
            }
            Signal::NodeBytes | Signal::NodeInodes | Signal::ImageBytes | Signal::ImageInodes => {
                let folder = if signal.is_of_images() { &self.images.get()?.0 } else { &self.root };
                let disk = disk::filesystem(folder).ok()?;
                let (bytes, inodes) = ((disk.available_bytes, disk.capacity_bytes), (disk.free_inodes, disk.inodes));
                let (available, capacity) = if signal.is_bytes() { bytes } else { inodes };
                // Such as btrfs's inodes, which have no limit.
                (capacity > 0).then(|| level(available, capacity))
            }
        }
    }

    /// The bytes left on each file system that pods write to.
    pub fn room(&self) -> [Option<u64>; 3] {
        let images = self.images.get().filter(|(_, apart)| *apart).map(|(folder, _)| folder);
        [Some(&self.root), self.logs.as_ref(), images].map(|path| Some(disk::filesystem(path?).ok()?.available_bytes))
    }
}

/// What only an eviction would free. A pod that writes a large file fills the cache with pages that await the disk.
pub fn held(memory: &Memory) -> u64 {
    memory.working_set - memory.unwritten
}

fn are_apart(one: &Path, other: &Path) -> bool {
    let device = |path: &Path| path.metadata().map(|found| found.dev()).ok();
    device(one) != device(other)
}
