//! Keeps a pod from using a private image that only another pod has credentials for.
//!
//! Each pull leaves a **record** of whose credentials the registry accepted (`record.rs`). A pod
//! that has none of those must pull the image itself, which fetches nothing new if the registry
//! accepts it too. An image without a record is **preloaded**, and by default open to all. So that
//! a crash can't make a private image look preloaded, an **intent** is written before its pull.
//!
//! `ledger.rs` holds both and decides, and `store.rs` keeps them in kubelet's files.

mod ledger;
mod record;
mod store;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, fs, path::PathBuf, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use plimsoll_base::{files, task::blocking};
use plimsoll_cri::v1::Image;
use plimsoll_node_pod::{PodExt, digest};
use tokio::time::Instant;

use self::record::file_name;
pub use self::{
    ledger::NamedImage,
    store::{PullGuard, PullRecords},
};
use super::{ImageManager, credentials::PodCredentials};

impl ImageManager {
    /// Reads the records at their first use, since kubelet may still run when the agent starts.
    pub(super) async fn pull_records(&self) -> &Arc<PullRecords> {
        let load = || {
            let root = self.paths.root.clone();
            blocking(move || PullRecords::load(&root))
        };
        self.pull_records.get_or_init(load).await
    }

    /// Whether a pod may use an image that is on the node. It looks up no more credentials than the
    /// answer needs, and for a public or preloaded image none.
    pub(super) async fn may_use(&self, named: NamedImage<'_>, of_pod: &PodCredentials<'_>) -> bool {
        let records = self.pull_records().await;
        let policy = &self.settings.image_verification;
        if records.ledger().is_open(named, policy) {
            return true;
        }
        let secrets = of_pod.in_secrets().await;
        if records.update(|ledger| ledger.admit(named, secrets)) {
            return true;
        }
        if !records.ledger().has_service_accounts(named) {
            return false;
        }
        if self.pod_had_access(of_pod.pod(), named.image).await {
            return true;
        }
        let provided = of_pod.provided().await;
        let is_admitted = records.update(|ledger| ledger.admit(named, provided));
        if is_admitted {
            self.note_access(of_pod.pod(), named.image).await;
        }
        is_admitted
    }

    /// Remembers that a pod's service account gave it an image. Checking that again would take the
    /// API server, and the pod's containers must be able to restart while it is away.
    pub(super) async fn note_access(&self, pod: &Pod, image: &Image) {
        let path = self.access_note(pod, image);
        let pod_dir = self.paths.pod_dir(&pod.uid());
        let write = move || files::make_dirs(&pod_dir, 0o750).and_then(|()| fs::write(path, ""));
        // Without the note, the next start checks again.
        drop(blocking(write).await);
    }

    async fn pod_had_access(&self, pod: &Pod, image: &Image) -> bool {
        let path = self.access_note(pod, image);
        blocking(move || path.exists()).await
    }

    /// The note is in the pod's directory, and goes with it.
    fn access_note(&self, pod: &Pod, image: &Image) -> PathBuf {
        let name = format!("plimsoll-image-{}", digest(image.id.as_bytes()));
        self.paths.pod_dir(&pod.uid()).join(name)
    }

    /// Drops the records of images that aren't among the node's `images`, which were listed after
    /// `listed_at`. It also turns the intents of abandoned pulls into records.
    pub(super) async fn tidy_pull_records(&self, images: &[Image], listed_at: Instant) {
        let records = self.pull_records().await;
        let present: HashSet<_> = images.iter().map(|image| file_name(&image.id)).collect();
        records.update(|ledger| ledger.forget(listed_at, |file| !present.contains(file)));
        let settled = records.ledger().settled_pulls(listed_at);
        for name in settled {
            // Only the runtime knows which registry a short name stands for.
            let Ok(image) = self.runtime.image_status(&name).await else {
                continue;
            };
            records.update(|ledger| {
                if let Some(image) = &image {
                    ledger.account_for_abandoned_pulls(image, &name, Instant::now());
                }
                ledger.end_settled_pull(&name, listed_at);
            });
        }
    }

    /// Drops the record of an image whose removal began after `since`.
    pub(super) async fn forget_pull(&self, image: &Image, since: Instant) {
        let removed = file_name(&image.id);
        let records = self.pull_records().await;
        records.update(|ledger| ledger.forget(since, |file| file == removed));
    }
}
