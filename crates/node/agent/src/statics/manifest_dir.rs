//! Watches the directory of static pods' manifests, `staticPodPath`.
//!
//! A file that becomes invalid doesn't stop its pod: the last good version stays in force, and is
//! saved so that this also holds after a restart of the agent.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, StreamExt};
use inotify::{EventStream, Inotify, WatchMask};
use k8s_openapi::api::core::v1::Pod;
use plimsoll_base::{FileVersion, files, task::blocking};
use plimsoll_node_config::NodeSettings;
use plimsoll_node_pod::{Paths, PodExt, annotations::CONFIG_HASH};

use super::{manifest, uid};
use crate::runtime::relist::RuntimePods;

/// How long to wait after a change before reading. Editors save in several steps, and the file is
/// absent for a moment in between.
const SETTLE_TIME: Duration = Duration::from_millis(200);
/// The cache of the last good version of each manifest.
const CACHE_FILE: &str = "static-pods.json";

/// The static pods that the node should run.
#[derive(Clone, Default, PartialEq)]
pub struct StaticPods {
    pub pods: Vec<Arc<Pod>>,
    /// Whether every manifest gave a pod. If one has never been valid, an unknown static pod that
    /// is found running may belong to it, and must be left alone.
    pub complete: bool,
    /// Whether the directory itself has been read.
    pub listed: bool,
}

/// The manifests in `staticPodPath`, which may also name a single file.
pub struct ManifestDir {
    settings: Arc<NodeSettings>,
    cache_file: PathBuf,
    /// The pod from the last good version of each file.
    last_good: BTreeMap<PathBuf, Arc<Pod>>,
    /// The version of each file that was last read, good or not.
    versions: BTreeMap<PathBuf, FileVersion>,
    complete: bool,
    listed: bool,
}

impl ManifestDir {
    /// Reads the manifests. A pod that `in_runtime` shows in the runtime keeps the UID that it has
    /// there. This writes nothing, since kubelet may still be running the node.
    pub fn open(settings: Arc<NodeSettings>, paths: &Paths, in_runtime: &RuntimePods) -> Self {
        let cache_file = paths.cache(CACHE_FILE);
        let cached = fs::read(&cache_file).unwrap_or_default();
        let mut dir = Self {
            settings,
            cache_file,
            last_good: serde_json::from_slice(&cached).unwrap_or_default(),
            versions: BTreeMap::new(),
            complete: false,
            listed: false,
        };
        dir.scan(in_runtime);
        dir
    }

    /// Returns the pods as last read. Of two files with the same pod, the first by name counts.
    pub fn pods(&self) -> StaticPods {
        let mut pods: Vec<Arc<Pod>> = Vec::new();
        for (file, pod) in &self.last_good {
            let name = pod.full_name();
            let is_same = |other: &Arc<Pod>| other.full_name() == name || other.uid() == pod.uid();
            if pods.iter().any(is_same) {
                let file = file.display();
                tracing::warn!("{file}: ignored, since an earlier file has the pod {name} too");
            } else {
                pods.push(pod.clone());
            }
        }
        StaticPods {
            pods,
            complete: self.complete,
            listed: self.listed,
        }
    }

    /// Calls `on_change` whenever the pods change. Without a `staticPodPath`, it only clears the
    /// cache and returns.
    pub async fn watch(mut self, on_change: impl Fn(StaticPods)) {
        let settings = self.settings.clone();
        let mut reported = self.pods();
        let mut saved = None;
        let mut watcher = DirWatcher::new();
        loop {
            if saved.as_ref() != Some(&self.last_good) {
                self.save().await;
                saved = Some(self.last_good.clone());
            }
            let Some(path) = &settings.static_pod_path else {
                return;
            };
            // The watch comes before the scan, so that no change can fall between them.
            watcher.add(path);
            if self.scan(&RuntimePods::new()) && self.pods() != reported {
                reported = self.pods();
                on_change(reported.clone());
                continue;
            }
            watcher.wait(settings.file_check_frequency).await;
        }
    }

    async fn save(&self) {
        let file = self.cache_file.clone();
        let json = serde_json::to_vec(&self.last_good).ok();
        let json = json.filter(|_| !self.last_good.is_empty());
        let saved = blocking(move || match json {
            Some(json) => files::replace_private(&file, &json),
            None => files::absent_ok(fs::remove_file(file)),
        });
        if let Err(error) = saved.await {
            tracing::warn!("can't keep a copy of the static pods: {error}");
        }
    }

    /// Reads the files that have changed. Returns whether any has, or whether this is the first
    /// time that the directory could be read.
    fn scan(&mut self, in_runtime: &RuntimePods) -> bool {
        let path = self.settings.static_pod_path.as_deref();
        let versions = match path.map(list_manifests).transpose() {
            Ok(versions) => versions.unwrap_or_default(),
            Err(error) => {
                tracing::warn!("can't read the static pods, which stay as they are: {error}");
                return false;
            }
        };
        let previous: Vec<_> = self.last_good.values().cloned().collect();
        self.last_good.retain(|file, _| versions.contains_key(file));
        for (file, version) in &versions {
            if self.versions.get(file) == Some(version) {
                continue;
            }
            match manifest::read(file, &self.settings.node_name) {
                Ok(mut pod) => {
                    let changed_at = fs::metadata(file).map_or(0, |metadata| metadata.ctime());
                    let uid = uid::choose(&pod, &previous, in_runtime, changed_at).to_string();
                    let annotations = pod.metadata.annotations.get_or_insert_default();
                    annotations.insert(CONFIG_HASH.into(), uid.clone());
                    pod.metadata.uid = Some(uid);
                    // The clone has no spare capacity, unlike what the parser built.
                    self.last_good.insert(file.clone(), Arc::new(pod.clone()));
                }
                Err(error) => tracing::error!("{error}"),
            }
        }
        let has_changed = !self.listed || versions != self.versions;
        self.complete = versions.len() == self.last_good.len();
        self.listed = true;
        self.versions = versions;
        has_changed
    }
}

/// Lists the regular files at `path` whose names don't start with a dot. A missing `path` is empty.
fn list_manifests(path: &Path) -> io::Result<BTreeMap<PathBuf, FileVersion>> {
    let candidates: Vec<PathBuf> = match fs::read_dir(path) {
        Ok(entries) => entries
            .map(|entry| Ok(entry?.path()))
            .collect::<io::Result<_>>()?,
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => vec![path.to_owned()],
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(error) => return Err(files::at(path)(error)),
    };
    let mut manifests = BTreeMap::new();
    for file in candidates {
        let name = file.file_name();
        if name.is_none_or(|name| name.as_encoded_bytes().starts_with(b".")) {
            continue;
        }
        if file.is_file()
            && let Some(version) = FileVersion::of(&file)
        {
            manifests.insert(file, version);
        }
    }
    Ok(manifests)
}

/// Waits for changes with inotify. Where that fails, only the periodic check finds them.
struct DirWatcher(Option<EventStream<[u8; 512]>>);

impl DirWatcher {
    fn new() -> Self {
        let events = Inotify::init().and_then(|inotify| inotify.into_event_stream([0; 512]));
        Self(events.ok())
    }

    /// Watches `path` if it is a directory, and otherwise its parent. The parent tells when the
    /// directory appears, or when a single manifest is replaced.
    fn add(&self, path: &Path) {
        let Some(events) = &self.0 else { return };
        let dir = if path.is_dir() {
            path
        } else {
            path.parent().unwrap_or(path)
        };
        let mask = WatchMask::CLOSE_WRITE | WatchMask::CREATE | WatchMask::DELETE | WatchMask::MOVE;
        let _ = events.watches().add(dir, mask);
    }

    /// Waits until a change has settled, or until `timeout` has passed without one.
    async fn wait(&mut self, timeout: Duration) {
        let Some(events) = &mut self.0 else {
            return tokio::time::sleep(timeout).await;
        };
        if tokio::time::timeout(timeout, events.next()).await.is_ok() {
            tokio::time::sleep(SETTLE_TIME).await;
            // The next scan covers all the events that have come by now.
            while let Some(Some(Ok(_))) = events.next().now_or_never() {}
        }
    }
}
