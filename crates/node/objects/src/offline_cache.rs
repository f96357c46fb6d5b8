//! The offline cache: a copy on disk of what pods need to start with the API out of reach. Any file
//! may be missing or half written, and then counts as absent.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use plimsoll_base::{files, lock, task::blocking};
use plimsoll_node_pod::digest;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::Notify;

/// Stores JSON values by kind and key, one file for each. If the setting `offlineCache` is off, it
/// stores nothing and finds nothing.
#[derive(Clone, Default)]
pub struct OfflineCache(Option<Arc<Inner>>);

struct Inner {
    dir: PathBuf,
    /// The changes that are yet to be written, by file name. `None` removes the file.
    pending: Mutex<HashMap<String, Option<Vec<u8>>>>,
    /// The files that this run of the agent has read or written. [`OfflineCache::sweep`] keeps
    /// them.
    in_use: Mutex<HashSet<String>>,
    writing: AtomicBool,
    wake: Notify,
}

fn file_name(kind: &str, key: &str) -> String {
    format!("{kind}-{}.json", digest(key.as_bytes()))
}

impl OfflineCache {
    /// Opens the cache for reading. Nothing is written before [`Self::set_writing`] turns that on.
    pub fn open(dir: PathBuf, enabled: bool) -> Self {
        if !enabled {
            return Self(None);
        }
        let inner = Arc::new(Inner {
            dir,
            pending: Mutex::default(),
            in_use: Mutex::default(),
            writing: AtomicBool::new(false),
            wake: Notify::new(),
        });
        tokio::spawn(run_writer(inner.clone()));
        Self(Some(inner))
    }

    /// Starts or pauses writing. While it is paused, changes wait in memory. The node's shutdown
    /// pauses it, so that the pods that it stops stay cached as running and start after the boot.
    pub fn set_writing(&self, writing: bool) {
        if let Some(inner) = &self.0 {
            inner.writing.store(writing, Ordering::Relaxed);
            inner.wake.notify_one();
        }
    }

    /// Removes an earlier cache if the setting is off, since it holds Secrets.
    pub fn remove_if_off(&self, dir: &Path) {
        if !self.is_on()
            && let Err(error) = files::absent_ok(fs::remove_dir_all(dir))
        {
            tracing::warn!("can't remove the offline cache {}: {error}", dir.display());
        }
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Stores `value` in the background.
    pub fn put(&self, kind: &str, key: &str, value: &impl Serialize) {
        if let Some(inner) = &self.0 {
            inner.set(file_name(kind, key), serde_json::to_vec(value).ok());
        }
    }

    pub fn remove(&self, kind: &str, key: &str) {
        if let Some(inner) = &self.0 {
            inner.set(file_name(kind, key), None);
        }
    }

    /// Reads a value from disk. A change that is yet to be written isn't seen.
    pub fn get<T: DeserializeOwned>(&self, kind: &str, key: &str) -> Option<T> {
        let inner = self.0.as_ref()?;
        let name = file_name(kind, key);
        let value = inner.read(&name)?;
        lock(&inner.in_use).insert(name);
        Some(value)
    }

    /// Reads all the values of one kind from disk.
    pub fn all<T: DeserializeOwned>(&self, kind: &str) -> Vec<T> {
        let Some(inner) = &self.0 else {
            return Vec::new();
        };
        let names = files::names(&inner.dir).into_iter();
        names
            .filter(|name| name.starts_with(kind) && name.ends_with(".json"))
            .filter_map(|name| inner.read(&name))
            .collect()
    }

    /// Removes the files that an earlier run of the agent left, and that no pod has used since.
    pub fn sweep(&self) {
        let Some(inner) = &self.0 else { return };
        let mut names = files::names(&inner.dir);
        names.retain(|name| !lock(&inner.in_use).contains(name.trim_end_matches(".new")));
        for name in names {
            inner.set(name, None);
        }
    }
}

impl Inner {
    fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.dir.join(name)).ok()?).ok()
    }

    fn set(&self, name: String, content: Option<Vec<u8>>) {
        match content {
            Some(_) => lock(&self.in_use).insert(name.clone()),
            None => lock(&self.in_use).remove(&name),
        };
        lock(&self.pending).insert(name, content);
        self.wake.notify_one();
    }
}

/// Writes the pending changes whenever there are some, and writing is on.
async fn run_writer(inner: Arc<Inner>) {
    loop {
        inner.wake.notified().await;
        if !inner.writing.load(Ordering::Relaxed) {
            continue;
        }
        let batch = std::mem::take(&mut *lock(&inner.pending));
        for (name, content) in batch {
            let path = inner.dir.join(name);
            let written = blocking(move || match content {
                Some(content) => files::replace_private(&path, &content),
                None => files::absent_ok(fs::remove_file(path)),
            });
            if let Err(error) = written.await {
                tracing::warn!(
                    "can't write the offline cache {}: {error}",
                    inner.dir.display()
                );
            }
        }
    }
}
