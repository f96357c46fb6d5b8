//! Static pods: manifests in a folder, which run with or without the API server.

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

mod manifest;
pub mod mirrors;

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use inotify::{Inotify, WatchMask};
use k8s_openapi::api::core::v1::Pod;
use plimsoll_model::Uid;

use crate::{
    context::Context,
    files,
    manifest::{Manifest, STATIC_UID},
    runtime::{labels, survey::Survey},
};

/// Editors save in several steps, with a moment in which the file is absent.
const SETTLE: Duration = Duration::from_millis(200);

#[derive(Clone, Default, PartialEq)]
pub struct Statics {
    pub pods: Vec<Arc<Pod>>,
    /// Whether these are all. If a manifest is unreadable and was never good, a static pod found
    /// running may be its.
    pub complete: bool,
    /// Whether the folder itself could be read.
    pub listed: bool,
}

/// A file's inode, size and time of change.
type Stamp = (u64, u64, i64, i64);

pub struct Folder {
    context: Arc<Context>,
    /// The last good version of each file.
    good: BTreeMap<PathBuf, Arc<Pod>>,
    read: BTreeMap<PathBuf, Stamp>,
    complete: bool,
    listed: bool,
}

impl Folder {
    /// Reads the manifests, and gives the pods found in `survey` their UIDs. It writes nothing.
    pub fn open(context: Arc<Context>, survey: &Survey) -> Self {
        let saved = fs::read(Self::saved(&context))
            .ok()
            .and_then(|text| serde_json::from_slice(&text).ok());
        let mut folder = Self {
            context,
            good: saved.unwrap_or_default(),
            read: BTreeMap::new(),
            complete: false,
            listed: false,
        };
        folder.scan(survey);
        folder
    }

    fn saved(context: &Context) -> PathBuf {
        context.paths.cache("static-pods.json")
    }

    pub fn statics(&self) -> Statics {
        let mut pods: Vec<Arc<Pod>> = Vec::new();
        for (file, pod) in &self.good {
            if pods
                .iter()
                .any(|other| other.full_name() == pod.full_name() || other.uid() == pod.uid())
            {
                tracing::warn!(
                    "{}: ignored, since an earlier file has the pod {} too",
                    file.display(),
                    pod.full_name()
                );
            } else {
                pods.push(pod.clone());
            }
        }
        Statics {
            pods,
            complete: self.complete,
            listed: self.listed,
        }
    }

    /// Calls `changed` whenever the pods do.
    pub async fn follow(mut self, changed: impl Fn(Statics)) {
        let settings = self.context.settings.clone();
        let (mut last, mut saved) = (self.statics(), None);
        let mut events = Inotify::init()
            .and_then(|inotify| inotify.into_event_stream([0; 512]))
            .ok();
        loop {
            if saved.as_ref() != Some(&self.good) {
                self.save().await;
                saved = Some(self.good.clone());
            }
            let Some(path) = &settings.static_pod_path else {
                return;
            };
            let mask =
                WatchMask::CLOSE_WRITE | WatchMask::CREATE | WatchMask::DELETE | WatchMask::MOVE;
            // The parent tells when the folder itself appears, or when a lone manifest is replaced.
            let watched = if path.is_dir() {
                path
            } else {
                path.parent().unwrap_or(path)
            };
            let _ = events
                .as_ref()
                .map(|events| events.watches().add(watched, mask));
            if self.scan(&Survey::new()) && self.statics() != last {
                last = self.statics();
                changed(last.clone());
                continue;
            }
            match &mut events {
                Some(events) => {
                    if tokio::time::timeout(settings.file_check_frequency, events.next())
                        .await
                        .is_ok()
                    {
                        tokio::time::sleep(SETTLE).await;
                        while futures::FutureExt::now_or_never(events.next())
                            .flatten()
                            .is_some_and(|event| event.is_ok())
                        {}
                    }
                }
                None => tokio::time::sleep(settings.file_check_frequency).await,
            }
        }
    }

    async fn save(&self) {
        let (file, text) = (
            Self::saved(&self.context),
            serde_json::to_vec(&self.good)
                .ok()
                .filter(|_| !self.good.is_empty()),
        );
        let saved = files::blocking(move || match text {
            Some(text) => files::replace_private(&file, &text),
            None => files::absent_ok(fs::remove_file(file)),
        });
        if let Err(error) = saved.await {
            tracing::warn!("can't keep a copy of the static pods: {error}");
        }
    }

    /// True if any file changed, or if the folder has been read for the first time.
    fn scan(&mut self, survey: &Survey) -> bool {
        let found = match self
            .context
            .settings
            .static_pod_path
            .as_deref()
            .map(list)
            .transpose()
        {
            Ok(found) => found.unwrap_or_default(),
            Err(error) => {
                tracing::warn!("can't read the static pods, which stay as they are: {error}");
                return false;
            }
        };
        let before = self.good.clone();
        self.good.retain(|file, _| found.contains_key(file));
        for (file, stamp) in found
            .iter()
            .filter(|(file, stamp)| self.read.get(*file) != Some(stamp))
        {
            match manifest::read(file, &self.context.settings.node_name) {
                Ok(mut pod) => {
                    let uid = identify(&pod, before.values(), survey, stamp.2);
                    pod.metadata
                        .annotations
                        .get_or_insert_default()
                        .insert(STATIC_UID.into(), uid.to_string());
                    pod.metadata.uid = Some(uid.to_string());
                    self.good.insert(file.clone(), Arc::new(pod.clone()));
                }
                Err(error) => tracing::error!("{error}"),
            }
        }
        self.complete = found.len() == self.good.len();
        let is_first = !std::mem::replace(&mut self.listed, true);
        std::mem::replace(&mut self.read, found) != self.read || is_first
    }
}

fn list(path: &Path) -> std::io::Result<BTreeMap<PathBuf, Stamp>> {
    let files = match fs::read_dir(path) {
        Ok(entries) => entries
            .map(|entry| Ok(entry?.path()))
            .collect::<std::io::Result<Vec<_>>>()?,
        Err(error) if error.kind() == std::io::ErrorKind::NotADirectory => vec![path.to_owned()],
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
        Err(error) => return Err(files::at(path)(error)),
    };
    let shown = files.into_iter().filter(|file| {
        file.file_name()
            .is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
    });
    let stamp = |file: PathBuf| {
        let found = fs::metadata(&file).ok().filter(fs::Metadata::is_file)?;
        Some((
            file,
            (found.ino(), found.len(), found.ctime(), found.ctime_nsec()),
        ))
    };
    Ok(shown.filter_map(stamp).collect())
}

/// A static pod's UID changes with its manifest, and only then. Ours is the manifest's digest.
/// kubelet's is a hash of its own data structures, so a pod that kubelet started is matched by
/// name, and keeps that UID.
fn identify<'a>(
    pod: &Pod,
    earlier: impl Iterator<Item = &'a Arc<Pod>>,
    survey: &Survey,
    changed_at: i64,
) -> Uid {
    let digest = pod.annotation(labels::MANIFEST).unwrap_or_default();
    if pod.metadata.uid.is_some() {
        return pod.uid();
    }
    let namesakes = earlier.filter(|other| other.full_name() == pod.full_name());
    let (same, other): (Vec<_>, Vec<_>) =
        namesakes.partition(|other| other.annotation(labels::MANIFEST) == Some(digest));
    let in_runtime = survey.iter().filter(|(uid, found)| {
        found.is_static
            && (found.namespace.as_str(), found.name.as_str()) == (pod.namespace(), pod.name())
            && found
                .manifest
                .as_deref()
                .is_none_or(|theirs| theirs == digest)
            && other.iter().all(|other| other.uid() != **uid)
    });
    let Some((uid, found)) = in_runtime.max_by_key(|(_, found)| (found.running, found.created_at))
    else {
        return same
            .first()
            .map_or_else(|| digest.into(), |same| same.uid());
    };
    if found.manifest.is_none()
        && same.iter().all(|same| same.uid() != *uid)
        && changed_at > found.created_at / 1_000_000_000
    {
        tracing::warn!(
            "static pod {} is taken over as it runs, though its manifest is newer: edit that to \
             replace it",
            pod.full_name()
        );
    }
    uid.clone()
}
