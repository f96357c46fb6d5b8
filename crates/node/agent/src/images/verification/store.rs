//! Keeps the [`Ledger`] in kubelet's files, under `image_manager` in the root directory.
//!
//! The files are read once. After that the ledger is the truth, so a check reads nothing, and no
//! pod waits for the disk to sync.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use plimsoll_base::{
    atomic_file::{self, Durability},
    files, lock,
    task::blocking,
};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{
    ledger::{Entry, Intent, Ledger},
    record::{ImagePullIntent, ImagePulledRecord, file_name},
};

pub struct PullRecords {
    ledger: Mutex<Ledger>,
    pulled: PathBuf,
    pulling: PathBuf,
    /// Each is held while files in one of the folders are changed. There are two so that a new pull
    /// doesn't wait for a record to be synced.
    writing_records: Mutex<()>,
    writing_intents: Mutex<()>,
}

impl PullRecords {
    /// Reads the files, and changes none. It blocks.
    pub fn load(root: &Path) -> Arc<Self> {
        let pulled = root.join("image_manager/pulled");
        let pulling = root.join("image_manager/pulling");
        let mut ledger = Ledger::default();
        for (file, record) in read_all::<ImagePulledRecord>(&pulled, &mut ledger) {
            let record = record.filter(|record| file_name(&record.image_ref) == file);
            let entry = Entry {
                record: record.unwrap_or_default(),
                confirmed_at: None,
            };
            ledger.records.insert(file, entry);
        }
        for (file, intent) in read_all::<ImagePullIntent>(&pulling, &mut ledger) {
            ledger.intents.push(Intent {
                file,
                image: intent.map(|intent| intent.image),
                earlier_id: None,
                abandoned_at: Some(Instant::now()),
            });
        }
        Arc::new(Self {
            ledger: Mutex::new(ledger),
            pulled,
            pulling,
            writing_records: Mutex::default(),
            writing_intents: Mutex::default(),
        })
    }

    /// Call [`Self::update`] instead to change it.
    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }

    /// Changes the ledger at once, and its files in the background.
    pub fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = self.ledger();
        let result = change(&mut ledger);
        if !ledger.changed_records.is_empty() || !ledger.ended_intents.is_empty() {
            let records = self.clone();
            tokio::spawn(blocking(move || records.save()));
        }
        result
    }

    /// Records that a pull of `name` is about to begin. Only one may be under way for each name.
    pub async fn begin_pull(
        self: &Arc<Self>,
        name: &str,
        earlier_id: Option<String>,
    ) -> io::Result<PullGuard> {
        let file = file_name(name);
        let path = self.pulling.join(&file);
        self.ledger().begin_pull(name, earlier_id);
        let guard = PullGuard {
            records: self.clone(),
            file,
            has_result: false,
        };
        let json = ImagePullIntent { image: name.into() }.to_json();
        let records = self.clone();
        let written = blocking(move || {
            let _writing = lock(&records.writing_intents);
            write(&path, &json, Durability::Crash)?;
            // The intent reaches the disk while the image is still being fetched.
            tokio::spawn(blocking(move || sync_with_folders(&path)));
            Ok(())
        });
        match written.await {
            Ok(()) => Ok(guard),
            Err(error) => {
                guard.finish();
                Err(error)
            }
        }
    }

    /// Brings the files up to date. What fails is tried again at the next update. It blocks.
    pub(super) fn save(&self) {
        let _writing = lock(&self.writing_records);
        let (changed, ended) = {
            let ledger = &mut *self.ledger();
            let changed = std::mem::take(&mut ledger.changed_records);
            (changed, std::mem::take(&mut ledger.ended_intents))
        };
        let mut failed = Vec::new();
        for file in changed {
            if let Err(error) = self.save_record(&file) {
                tracing::warn!("can't record an image's pull: {error}");
                failed.push(file);
            }
        }
        // Until an image's record is on disk, only the intent tells that it isn't preloaded.
        if !failed.is_empty() {
            let mut ledger = self.ledger();
            ledger.changed_records.extend(failed);
            ledger.ended_intents.extend(ended);
            return;
        }
        let _writing = lock(&self.writing_intents);
        for file in ended {
            let is_needed_again = {
                let ledger = self.ledger();
                ledger.ended_intents.contains(&file)
                    || ledger.intents.iter().any(|intent| intent.file == file)
            };
            if !is_needed_again && let Err(error) = remove(&self.pulling.join(file)) {
                tracing::warn!("can't remove the intent of an image's pull: {error}");
            }
        }
    }

    fn save_record(&self, file: &str) -> io::Result<()> {
        let to_json = |entry: &Entry| entry.record.to_json(jiff::Timestamp::now());
        let json = self.ledger().records.get(file).map(to_json);
        let path = self.pulled.join(file);
        match json {
            Some(json) => write(&path, &json, Durability::PowerCut),
            None => remove(&path),
        }
    }
}

/// Stands for a pull's intent. If it is dropped before [`Self::finish`], the runtime may complete
/// the pull unseen, so the intent stays until garbage collection has looked for the image.
pub struct PullGuard {
    records: Arc<PullRecords>,
    file: String,
    has_result: bool,
}

impl PullGuard {
    /// Call it once the pull is recorded, or is known to have failed.
    pub fn finish(mut self) {
        self.has_result = true;
    }
}

impl Drop for PullGuard {
    fn drop(&mut self) {
        let leave = |it: &mut Ledger| it.leave_pull(&self.file, self.has_result, Instant::now());
        self.records.update(leave);
    }
}

/// Returns each file's name and, if it can be read, its content.
fn read_all<T: DeserializeOwned>(dir: &Path, ledger: &mut Ledger) -> Vec<(String, Option<T>)> {
    let entries = match fs::read_dir(dir).and_then(Iterator::collect) {
        Ok(entries) => entries,
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(error) => {
            let dir = dir.display();
            tracing::warn!("can't list {dir}, so no image counts as preloaded: {error}");
            ledger.is_incomplete = true;
            Vec::new()
        }
    };
    let read = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        // A name with a dot is that of a write which was cut short.
        if !name.starts_with("sha256-") || name.contains('.') {
            return None;
        }
        let path = entry.path();
        let json = plimsoll_config::text::read(&path).unwrap_or_default();
        let content = serde_json::from_str(&json).ok();
        if content.is_none() {
            let path = path.display();
            tracing::warn!("can't read {path}, so its image must be pulled again");
        }
        Some((name, content))
    };
    entries.into_iter().filter_map(read).collect()
}

fn write(path: &Path, json: &str, durability: Durability) -> io::Result<()> {
    files::make_dirs(path.parent().unwrap_or(path), 0o700)?;
    atomic_file::write(path, json, atomic_file::PRIVATE, durability).map_err(files::at(path))
}

fn remove(path: &Path) -> io::Result<()> {
    files::absent_ok(fs::remove_file(path)).map_err(files::at(path))
}

/// Syncs an intent, and the two folders above it, which may be new. A quick pull may have ended and
/// removed it already.
fn sync_with_folders(path: &Path) {
    for synced in path.ancestors().take(3) {
        let result = File::open(synced).and_then(|file| file.sync_all());
        if let Err(error) = files::absent_ok(result) {
            tracing::warn!("can't sync {}: {error}", synced.display());
        }
    }
}
