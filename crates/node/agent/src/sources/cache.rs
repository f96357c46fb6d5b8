//! The offline cache: a copy on disk of what pods need to start with the API out of reach. Any file
//! may be missing or torn, and then counts as absent.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use plimsoll_base::lock;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::Notify;

use crate::files;

/// Does nothing when the setting is off.
#[derive(Clone, Default)]
pub struct Cache(Option<Arc<Shared>>);

struct Shared {
    folder: PathBuf,
    /// By file name. `None` removes the file.
    unwritten: Mutex<HashMap<String, Option<Vec<u8>>>>,
    /// The files that are in use.
    live: Mutex<HashSet<String>>,
    writing: AtomicBool,
    wake: Notify,
}

fn file_name(kind: &str, key: &str) -> String {
    format!("{kind}-{}.json", files::digest(key.as_bytes()))
}

impl Cache {
    /// Nothing is written before [`Self::set_writing`].
    pub fn open(folder: PathBuf, enabled: bool) -> Self {
        if !enabled {
            return Self(None);
        }
        let shared = Arc::new(Shared {
            folder,
            unwritten: Mutex::default(),
            live: Mutex::default(),
            writing: AtomicBool::new(false),
            wake: Notify::new(),
        });
        tokio::spawn(write(shared.clone()));
        Self(Some(shared))
    }

    /// While this is off, changes wait in memory. So the pods that a shutdown ends are still cached
    /// as running.
    pub fn set_writing(&self, writing: bool) {
        if let Some(shared) = &self.0 {
            shared.writing.store(writing, Ordering::Relaxed);
            shared.wake.notify_one();
        }
    }

    /// A cache holds Secrets, which must not stay behind once the setting is off.
    pub fn remove_if_off(&self, folder: &Path) {
        if !self.is_on()
            && let Err(error) = files::absent_ok(fs::remove_dir_all(folder))
        {
            tracing::warn!(
                "can't remove the offline cache {}: {error}",
                folder.display()
            );
        }
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Stores `value` in the background.
    pub fn put(&self, kind: &str, key: &str, value: &impl Serialize) {
        if let Some(shared) = &self.0 {
            shared.set(file_name(kind, key), serde_json::to_vec(value).ok());
        }
    }

    pub fn remove(&self, kind: &str, key: &str) {
        if let Some(shared) = &self.0 {
            shared.set(file_name(kind, key), None);
        }
    }

    pub fn get<T: DeserializeOwned>(&self, kind: &str, key: &str) -> Option<T> {
        let (shared, name) = (self.0.as_ref()?, file_name(kind, key));
        let value = shared.read(&name)?;
        lock(&shared.live).insert(name);
        Some(value)
    }

    pub fn all<T: DeserializeOwned>(&self, kind: &str) -> Vec<T> {
        let Some(shared) = &self.0 else {
            return Vec::new();
        };
        let names = files::names(&shared.folder).into_iter();
        names
            .filter(|name| name.starts_with(kind) && name.ends_with(".json"))
            .filter_map(|name| shared.read(&name))
            .collect()
    }

    /// Removes what an earlier run left and no pod has used since.
    pub fn sweep(&self) {
        let Some(shared) = &self.0 else { return };
        let mut names = files::names(&shared.folder);
        names.retain(|name| !lock(&shared.live).contains(name.trim_end_matches(".new")));
        for name in names {
            shared.set(name, None);
        }
    }
}

impl Shared {
    fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.folder.join(name)).ok()?).ok()
    }

    fn set(&self, name: String, content: Option<Vec<u8>>) {
        match content {
            Some(_) => lock(&self.live).insert(name.clone()),
            None => lock(&self.live).remove(&name),
        };
        lock(&self.unwritten).insert(name, content);
        self.wake.notify_one();
    }
}

async fn write(shared: Arc<Shared>) {
    loop {
        shared.wake.notified().await;
        if !shared.writing.load(Ordering::Relaxed) {
            continue;
        }
        let batch = std::mem::take(&mut *lock(&shared.unwritten));
        for (name, content) in batch {
            let path = shared.folder.join(name);
            let written = files::blocking(move || match content {
                Some(content) => files::replace_private(&path, &content),
                None => files::absent_ok(fs::remove_file(path)),
            });
            if let Err(error) = written.await {
                tracing::warn!(
                    "can't write the offline cache {}: {error}",
                    shared.folder.display()
                );
            }
        }
    }
}
