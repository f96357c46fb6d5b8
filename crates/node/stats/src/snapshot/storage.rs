//! Measures the disk usage of pods' volumes, logs and writable layers for the summary.
//!
//! Only a request starts a scan. A small folder is scanned at once. A large one is scanned in the
//! background, and the request gets its previous figure.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use plimsoll_base::lock;
use plimsoll_base::task::blocking;
use plimsoll_cri::RuntimeClient;
use plimsoll_model::items;
use tokio::time::timeout;

use super::{NodeSnapshot, PodSnapshot, key};
use crate::{
    disk::{self, DiskUsage, Filesystem, RuntimeFilesystem},
    pod::PodDirectories,
};

/// How long a figure is cached.
const CACHE_TIME: Duration = Duration::from_secs(60);
/// A folder with more inodes than this is scanned in the background.
const MAX_INLINE_INODES: u64 = 1_000;
/// A large folder's figure is cached for at least this many times as long as its scan took.
const SCAN_COST_FACTOR: u32 = 200;
const RUNTIME_TIMEOUT: Duration = Duration::from_secs(2);

/// The disk usage that goes with one snapshot.
pub struct NodeStorage {
    pub node: Option<Filesystem>,
    pub logs: Option<Filesystem>,
    pub images: Option<UsedFilesystem>,
    /// The same as `images`, unless the runtime keeps writable layers apart.
    pub containers: Option<UsedFilesystem>,
    /// In the order of the snapshot's pods.
    pub pods: Vec<PodStorage>,
}

/// A file system, and what the runtime uses on it.
#[derive(Clone, Copy)]
pub struct UsedFilesystem {
    pub filesystem: Filesystem,
    pub usage: DiskUsage,
}

pub struct PodStorage {
    /// In the order of [`PodSnapshot::containers`].
    pub containers: Vec<ContainerStorage>,
    pub volumes: Vec<VolumeStorage>,
    /// Everything that counts against a limit on ephemeral storage.
    pub ephemeral: DiskUsage,
}

#[derive(Clone, Copy, Default)]
pub struct ContainerStorage {
    pub layer: Option<DiskUsage>,
    pub logs: Option<DiskUsage>,
}

pub struct VolumeStorage {
    /// The volume's index in the pod's spec.
    pub index: usize,
    pub filesystem: Filesystem,
    pub usage: Option<DiskUsage>,
}

/// Keeps the latest figure of each folder and writable layer between requests.
pub struct StorageCache {
    directories: Box<dyn PodDirectories>,
    runtime: RuntimeClient,
    known: Mutex<HashMap<u64, Entry>>,
    /// Held by the task that runs the background jobs, so that there is only one.
    background: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone, Copy)]
struct Entry {
    usage: Option<DiskUsage>,
    /// When the figure is to be measured again.
    due: Instant,
    /// Whether the current request has asked for it. The other entries are dropped afterwards.
    wanted: bool,
}

/// A way to measure one folder or writable layer.
enum Job {
    Scan(PathBuf),
    AskRuntime(String),
}

impl StorageCache {
    pub fn new(directories: Box<dyn PodDirectories>, runtime: RuntimeClient) -> Self {
        Self {
            directories,
            runtime,
            known: Mutex::default(),
            background: Arc::default(),
        }
    }

    /// Returns the disk usage of the snapshot's pods, and starts the slow measurements that are
    /// due.
    pub async fn measure(self: &Arc<Self>, snapshot: Arc<NodeSnapshot>) -> NodeStorage {
        let call = disk::runtime_filesystems(&self.runtime);
        let reported = timeout(RUNTIME_TIMEOUT, call).await.ok().flatten();
        let cache = self.clone();
        let measure = move || {
            let mut jobs = Vec::new();
            let used = |reported: &RuntimeFilesystem| {
                Some(UsedFilesystem {
                    filesystem: disk::filesystem(&reported.folder).ok()?,
                    usage: reported.usage,
                })
            };
            let logs_fs =
                |pod: &PodSnapshot| disk::filesystem(&cache.directories.logs(&pod.view.pod)).ok();
            let storage = NodeStorage {
                node: disk::filesystem(cache.directories.root()).ok(),
                logs: snapshot.pods.iter().find_map(logs_fs),
                images: reported.as_ref().and_then(|all| used(&all.images)),
                containers: reported.as_ref().and_then(|all| used(&all.containers)),
                pods: snapshot
                    .pods
                    .iter()
                    .map(|pod| cache.of_pod(pod, &mut jobs))
                    .collect(),
            };
            lock(&cache.known).retain(|_, entry| std::mem::take(&mut entry.wanted));
            (storage, jobs)
        };
        let (storage, jobs) = blocking(measure).await;
        // If the background task is busy, these jobs are still due at the next request.
        if !jobs.is_empty()
            && let Ok(guard) = self.background.clone().try_lock_owned()
        {
            let cache = self.clone();
            tokio::spawn(async move {
                cache.work(jobs).await;
                drop(guard);
            });
        }
        storage
    }

    fn of_pod(&self, snapshot: &PodSnapshot, jobs: &mut Vec<(u64, Job)>) -> PodStorage {
        let pod = &*snapshot.view.pod;
        let scan =
            |path: &Path, jobs: &mut _| self.usage(key(path), jobs, || Job::Scan(path.into()));
        let mut ephemeral = DiskUsage::default();

        let log_folder = self.directories.logs(pod);
        let mut containers = Vec::new();
        for (container, stats) in snapshot.containers() {
            let layer_job = || match stats.cgroup.writable_layer() {
                Some(folder) => Job::Scan(folder),
                None => Job::AskRuntime(container.id.into()),
            };
            let layer = self.usage(key(container.id), jobs, layer_job);
            let logs = scan(&log_folder.join(&container.status.name), jobs);
            ephemeral += layer.unwrap_or_default();
            ephemeral += logs.unwrap_or_default();
            containers.push(ContainerStorage { layer, logs });
        }

        let mut volumes = Vec::new();
        let specs = pod.spec.iter().flat_map(|spec| items(&spec.volumes));
        for (index, volume) in specs.enumerate() {
            if volume.host_path.is_none()
                && let Some(path) = self.directories.volume(pod, volume)
                && let Ok(filesystem) = disk::filesystem(&path)
            {
                let usage = scan(&path, jobs);
                let on_disk = volume
                    .empty_dir
                    .as_ref()
                    .is_some_and(|empty| empty.medium.as_ref().is_none_or(String::is_empty));
                if on_disk || volume.config_map.is_some() {
                    ephemeral += usage.unwrap_or_default();
                }
                volumes.push(VolumeStorage {
                    index,
                    filesystem,
                    usage,
                });
            }
        }
        volumes.shrink_to_fit();
        PodStorage {
            containers,
            volumes,
            ephemeral,
        }
    }

    /// Returns the latest figure. If a new one is due, a short scan is made at once, and slower
    /// work is added to `jobs`.
    fn usage(
        &self,
        key: u64,
        jobs: &mut Vec<(u64, Job)>,
        job: impl FnOnce() -> Job,
    ) -> Option<DiskUsage> {
        let now = Instant::now();
        let entry = {
            let mut known = lock(&self.known);
            let entry = known.entry(key).or_insert(Entry {
                usage: None,
                due: now,
                wanted: true,
            });
            entry.wanted = true;
            *entry
        };
        if entry.due > now {
            return entry.usage;
        }
        let job = job();
        let is_large =
            |usage: Option<DiskUsage>| usage.is_some_and(|usage| usage.inodes > MAX_INLINE_INODES);
        if let Job::Scan(folder) = &job
            && !is_large(entry.usage)
        {
            let usage = disk::usage_within(folder, MAX_INLINE_INODES);
            if !is_large(usage) {
                self.record(key, usage, CACHE_TIME);
                return usage;
            }
        }
        jobs.push((key, job));
        entry.usage
    }

    async fn work(&self, jobs: Vec<(u64, Job)>) {
        for (key, job) in jobs {
            let began = Instant::now();
            let usage = match job {
                Job::Scan(folder) => Some(blocking(move || disk::usage(&folder)).await),
                Job::AskRuntime(id) => timeout(
                    RUNTIME_TIMEOUT,
                    disk::writable_layer_from_runtime(&self.runtime, &id),
                )
                .await
                .ok(),
            };
            self.record(
                key,
                usage.flatten(),
                CACHE_TIME.max(began.elapsed() * SCAN_COST_FACTOR),
            );
        }
    }

    fn record(&self, key: u64, usage: Option<DiskUsage>, cache_time: Duration) {
        if let Some(entry) = lock(&self.known).get_mut(&key) {
            entry.usage = usage;
            entry.due = Instant::now() + cache_time;
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{Pod, Volume};

    use super::*;

    impl PodDirectories for () {
        fn root(&self) -> &Path {
            Path::new("/")
        }

        fn logs(&self, _: &Pod) -> PathBuf {
            PathBuf::new()
        }

        fn volume(&self, _: &Pod, _: &Volume) -> Option<PathBuf> {
            None
        }
    }

    #[tokio::test]
    async fn a_small_folder_is_scanned_at_once_a_large_one_later_and_neither_again_soon() {
        let cache = StorageCache::new(Box::new(()), RuntimeClient::new("/absent"));
        let folder = tempfile::tempdir().unwrap();
        let mut jobs = Vec::new();
        let inodes = |key, jobs: &mut _| {
            cache
                .usage(key, jobs, || Job::Scan(folder.path().into()))
                .map(|u| u.inodes)
        };
        assert_eq!(inodes(1, &mut jobs), Some(1));
        for name in 0..MAX_INLINE_INODES {
            std::fs::write(folder.path().join(name.to_string()), "").unwrap();
        }
        assert_eq!((inodes(1, &mut jobs), jobs.len()), (Some(1), 0));
        assert_eq!((inodes(2, &mut jobs), jobs.len()), (None, 1));
        cache.work(std::mem::take(&mut jobs)).await;
        assert_eq!(
            (inodes(2, &mut jobs), jobs.len()),
            (Some(MAX_INLINE_INODES + 1), 0)
        );
    }
}
