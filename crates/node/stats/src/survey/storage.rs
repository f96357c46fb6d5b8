//! What pods' volumes, logs and writable layers take. Only a request starts a scan, and never waits
//! for a long one.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use plimsoll_base::lock;
use plimsoll_model::items;
use tokio::{task::spawn_blocking, time::timeout};

use super::{PodFigures, Survey, key};
use crate::{
    PodDirectories,
    disk::{self, Filesystem, Usage},
    subject::running,
};

/// How long a figure serves.
const FRESH: Duration = Duration::from_secs(60);
/// A folder with more inodes is scanned after the answer.
const SMALL: u64 = 1_000;
/// A large folder's figure also serves this many times as long as its scan took.
const REST: u32 = 200;
const RUNTIME_TIMEOUT: Duration = Duration::from_secs(2);

/// The figures of one survey.
pub struct Storage {
    pub node: Option<Filesystem>,
    pub logs: Option<Filesystem>,
    /// With what the images take.
    pub images: Option<(Filesystem, Usage)>,
    /// With what the writable layers take, where they have a store of their own.
    pub containers: Option<(Filesystem, Usage)>,
    /// In the order of the survey's.
    pub pods: Vec<PodStorage>,
}

pub struct PodStorage {
    /// The writable layer and the logs, in the order of [`PodFigures::containers`].
    pub containers: Vec<[Option<Usage>; 2]>,
    /// Each with its place in the pod's spec.
    pub volumes: Vec<(usize, Filesystem, Option<Usage>)>,
    /// All that counts against a limit on ephemeral storage.
    pub ephemeral: Usage,
}

/// What is kept between requests.
pub struct Disks {
    layout: Box<dyn PodDirectories>,
    runtime: plimsoll_cri::RuntimeClient,
    known: Mutex<HashMap<u64, Entry>>,
    /// Unreclaimable by the task that does the slow jobs.
    slow: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone, Copy)]
struct Entry {
    usage: Option<Usage>,
    due: Instant,
    wanted: bool,
}

enum Job {
    Scan(PathBuf),
    AskRuntime(String),
}

impl Disks {
    pub fn new(layout: Box<dyn PodDirectories>, runtime: plimsoll_cri::RuntimeClient) -> Self {
        Self {
            layout,
            runtime,
            known: Mutex::default(),
            slow: Arc::default(),
        }
    }

    pub async fn measure(self: &Arc<Self>, survey: Arc<Survey>) -> Option<Storage> {
        let store = timeout(RUNTIME_TIMEOUT, disk::runtime_store(&self.runtime))
            .await
            .ok()
            .flatten();
        let disks = self.clone();
        let measure = move || {
            let mut jobs = Vec::new();
            let measured =
                |(folder, usage): &(PathBuf, Usage)| Some((disk::filesystem(folder).ok()?, *usage));
            let storage = Storage {
                node: disk::filesystem(disks.layout.root()).ok(),
                logs: survey
                    .pods
                    .iter()
                    .find_map(|pod| disk::filesystem(&disks.layout.logs(&pod.subject.pod)).ok()),
                images: store.as_ref().and_then(|store| measured(&store.images)),
                containers: store.as_ref().and_then(|store| measured(&store.containers)),
                pods: survey
                    .pods
                    .iter()
                    .map(|pod| disks.of_pod(pod, &mut jobs))
                    .collect(),
            };
            lock(&disks.known).retain(|_, entry| std::mem::take(&mut entry.wanted));
            (storage, jobs)
        };
        let (storage, jobs) = spawn_blocking(measure).await.ok()?;
        // Jobs that find the task busy are still due at the next request.
        if let Some(turn) = self
            .slow
            .clone()
            .try_lock_owned()
            .ok()
            .filter(|_| !jobs.is_empty())
        {
            let disks = self.clone();
            tokio::spawn(async move {
                disks.work(jobs).await;
                drop(turn);
            });
        }
        Some(storage)
    }

    fn of_pod(&self, figures: &PodFigures, jobs: &mut Vec<(u64, Job)>) -> PodStorage {
        let (pod, mut ephemeral) = (&*figures.subject.pod, Usage::default());
        let folder =
            |path: &Path, jobs: &mut _| self.usage(key(path), jobs, || Job::Scan(path.into()));
        let logs = self.layout.logs(pod);
        let containers = figures.containers().map(|(container, figures)| {
            let id = running(container).unwrap_or_default().0;
            let job = || {
                figures
                    .group
                    .writable_layer()
                    .map_or_else(|| Job::AskRuntime(id.into()), Job::Scan)
            };
            [
                self.usage(key(id), jobs, job),
                folder(&logs.join(&container.name), jobs),
            ]
        });
        let containers: Vec<_> = containers.collect();
        containers
            .iter()
            .flatten()
            .flatten()
            .for_each(|usage| ephemeral += *usage);

        let volumes = pod
            .spec
            .iter()
            .flat_map(|spec| items(&spec.volumes))
            .enumerate()
            .filter_map(|(index, volume)| {
                let path = self
                    .layout
                    .volume(pod, volume)
                    .filter(|_| volume.host_path.is_none())?;
                let (filesystem, usage) = (disk::filesystem(&path).ok()?, folder(&path, jobs));
                let on_disk = volume
                    .empty_dir
                    .as_ref()
                    .is_some_and(|empty| empty.medium.as_ref().is_none_or(String::is_empty));
                if on_disk || volume.config_map.is_some() {
                    ephemeral += usage.unwrap_or_default();
                }
                Some((index, filesystem, usage))
            });
        let mut volumes: Vec<_> = volumes.collect();
        volumes.shrink_to_fit();
        PodStorage {
            containers,
            volumes,
            ephemeral,
        }
    }

    /// The latest figure, after a new scan if one is due and short. A slow one joins `jobs`.
    fn usage(
        &self,
        key: u64,
        jobs: &mut Vec<(u64, Job)>,
        job: impl FnOnce() -> Job,
    ) -> Option<Usage> {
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
        let (job, is_large) = (job(), |usage: Option<Usage>| {
            usage.is_some_and(|usage| usage.inodes > SMALL)
        });
        if let (Job::Scan(folder), false) = (&job, is_large(entry.usage)) {
            let usage = disk::usage_within(folder, SMALL);
            if !is_large(usage) {
                self.record(key, usage, FRESH);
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
                Job::Scan(folder) => spawn_blocking(move || disk::usage(&folder)).await.ok(),
                Job::AskRuntime(id) => {
                    timeout(RUNTIME_TIMEOUT, disk::layer_by_runtime(&self.runtime, &id))
                        .await
                        .ok()
                }
            };
            self.record(key, usage.flatten(), FRESH.max(began.elapsed() * REST));
        }
    }

    fn record(&self, key: u64, usage: Option<Usage>, serves: Duration) {
        if let Some(entry) = lock(&self.known).get_mut(&key) {
            (entry.usage, entry.due) = (usage, Instant::now() + serves);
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
        let disks = Disks::new(Box::new(()), plimsoll_cri::RuntimeClient::new("/absent"));
        let (folder, mut jobs) = (tempfile::tempdir().unwrap(), Vec::new());
        let inodes = |key, jobs: &mut _| {
            disks
                .usage(key, jobs, || Job::Scan(folder.path().into()))
                .map(|u| u.inodes)
        };
        assert_eq!(inodes(1, &mut jobs), Some(1));
        (0..SMALL)
            .for_each(|name| std::fs::write(folder.path().join(name.to_string()), "").unwrap());
        assert_eq!((inodes(1, &mut jobs), jobs.len()), (Some(1), 0));
        assert_eq!((inodes(2, &mut jobs), jobs.len()), (None, 1));
        disks.work(std::mem::take(&mut jobs)).await;
        assert_eq!((inodes(2, &mut jobs), jobs.len()), (Some(SMALL + 1), 0));
    }
}
