//! Garbage collection of images. An unused image is removed when it has been unused for
//! `imageMaximumGCAge`, or when the image filesystem is too full.

use std::{collections::HashSet, path::Path, time::Duration};

use plimsoll_base::lock;
use plimsoll_cri::{Error, v1::Image};
use plimsoll_node_host::machine;
use tokio::{sync::watch, time::Instant};

use super::{
    ImageManager, ImageReference,
    usage::{self, GcAges, GcCandidate},
};
use crate::runtime::RuntimeHealth;

const PERIOD: Duration = Duration::from_secs(300);
const MIN_PERIOD: Duration = Duration::from_secs(1);
const GC_FAILED: &str = "ImageGCFailed";

/// What one collection removed.
#[derive(Debug, Default, PartialEq)]
struct Removed {
    any: bool,
    bytes: u64,
}

impl ImageManager {
    /// Collects images periodically, from the runtime's first answer on. It never returns.
    pub async fn run_garbage_collection(&self, mut health: watch::Receiver<RuntimeHealth>) {
        let period = match self.settings.image_maximum_gc_age {
            Some(age) => age.div_f64(2.0).clamp(MIN_PERIOD, PERIOD),
            None => PERIOD,
        };
        let _ = health.wait_for(|health| health.has_connected()).await;
        loop {
            if let Err(error) = self.collect().await {
                self.events.warning(GC_FAILED, error.to_string());
            }
            tokio::time::sleep(period).await;
        }
    }

    /// Tries to free at least `bytes`, for eviction. Returns whether it removed an image.
    pub async fn free(&self, bytes: u64) -> Result<bool, Error> {
        Ok(self.remove_unused(bytes).await?.any)
    }

    async fn collect(&self) -> Result<(), Error> {
        let bytes_to_free = self.bytes_to_free().await?;
        let removed = self.remove_unused(bytes_to_free).await?;
        let shortfall = bytes_to_free.saturating_sub(removed.bytes);
        if shortfall > 0 {
            let message = format!(
                "The image filesystem is {shortfall} bytes too full, and no other image is \
                 eligible to go"
            );
            self.events.warning("FreeDiskSpaceFailed", message);
        }
        Ok(())
    }

    async fn bytes_to_free(&self) -> Result<u64, Error> {
        let filesystems = self.runtime.image_fs_info().await?.image_filesystems;
        let id = filesystems.into_iter().next().and_then(|usage| usage.fs_id);
        let mount_point = id.unwrap_or_default().mountpoint;
        let Ok(disk) = machine::filesystem(Path::new(&mount_point)) else {
            return Ok(0);
        };
        let high = self.settings.image_gc_high_threshold_percent;
        let low = self.settings.image_gc_low_threshold_percent;
        Ok(usage::bytes_to_free(disk, high, low))
    }

    /// Removes the images that have expired, and then others until `bytes_to_free` are freed.
    async fn remove_unused(&self, bytes_to_free: u64) -> Result<Removed, Error> {
        let began = Instant::now();
        let images = self.list().await?;
        self.tidy_pull_records(&images, began).await;
        let needed = self.needed_images().await?;
        let (in_use, unused): (Vec<_>, Vec<_>) = images.iter().partition(|image| {
            let mut names = image.repo_tags.iter().chain(&image.repo_digests);
            image.pinned || needed.contains(&image.id) || names.any(|name| needed.contains(name))
        });
        let candidates = self.candidates(&in_use, &unused);
        let remove = |image| self.remove(image, began);
        Ok(remove_in_order(candidates, bytes_to_free, remove).await)
    }

    /// Records the use of the images `in_use`, and returns those of the `unused` that may go.
    fn candidates<'a>(&self, in_use: &[&Image], unused: &[&'a Image]) -> Vec<GcCandidate<'a>> {
        let now = Instant::now();
        let mut records = lock(&self.records);
        for image in in_use {
            records.record_use(&image.id, now);
        }
        let ages = GcAges {
            minimum: self.settings.image_minimum_gc_age,
            maximum: self.settings.image_maximum_gc_age,
        };
        records.candidates(unused, ages, now)
    }

    /// Returns the IDs and names of the images that containers, their volumes and sandboxes use.
    async fn needed_images(&self) -> Result<HashSet<String>, Error> {
        let mut needed = HashSet::new();
        for container in self.runtime.list_containers().await? {
            let name = container.image.unwrap_or_default().image;
            needed.extend([container.image_id, container.image_ref, name]);
            let status = self.runtime.container_status(&container.id).await?;
            let mounts = status.into_iter().flat_map(|status| status.mounts);
            needed.extend(mounts.filter_map(|mount| Some(mount.image?.image)));
        }
        // Older runtimes don't pin the sandbox's image, so it is looked up in their configuration.
        let info = self.runtime.status(true).await?.info;
        let config: Option<serde_json::Value> = info
            .get("config")
            .and_then(|json| serde_json::from_str(json).ok());
        let of_runtime = config
            .as_ref()
            .and_then(|config| config.get("sandboxImage")?.as_str());
        let of_settings = self.settings.pod_infra_container_image.as_deref();
        for name in [of_runtime, of_settings].into_iter().flatten() {
            if ImageReference::parse(name).is_ok() {
                let image = self.runtime.image_status(name).await?;
                needed.extend(image.map(|image| image.id));
            }
        }
        Ok(needed)
    }

    /// Removes an image, and returns whether it is gone. An image that a pod has asked for since
    /// `chosen_at` stays, because its container is about to be created.
    async fn remove(&self, image: &Image, chosen_at: Instant) -> bool {
        if lock(&self.records).was_used_since(&image.id, chosen_at) {
            return false;
        }
        let name = image.repo_tags.first().unwrap_or(&image.id);
        tracing::info!("removing the unused image {name}");
        let remaining = async {
            self.runtime.remove_image(&image.id).await?;
            // A runtime may report success and keep the image. If that counted as removed, eviction
            // would remove it over and over, and never go on to evict a pod.
            self.runtime.image_status(&image.id).await
        };
        let cause = match remaining.await {
            Ok(None) => {
                self.forget_pull(image, chosen_at).await;
                self.changed.notify_one();
                return true;
            }
            Ok(Some(_)) => "the runtime still has it".to_owned(),
            Err(error) => error.to_string(),
        };
        let message = format!("Can't remove the image {name}: {cause}");
        self.events.warning(GC_FAILED, message);
        false
    }
}

/// Calls `remove` for the expired candidates, and for the others until enough is freed. An image
/// that it leaves in place frees nothing, so the next one is taken instead.
async fn remove_in_order<'a, F: Future<Output = bool>>(
    candidates: Vec<GcCandidate<'a>>,
    bytes_to_free: u64,
    mut remove: impl FnMut(&'a Image) -> F,
) -> Removed {
    let mut removed = Removed::default();
    for GcCandidate { image, is_expired } in candidates {
        let must_go = is_expired || removed.bytes < bytes_to_free;
        if must_go && remove(image).await {
            removed.any = true;
            removed.bytes = removed.bytes.saturating_add(image.size);
        }
    }
    removed
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn an_image_that_cannot_be_removed_is_passed_over_and_no_more_go_than_needed() {
        let ids = ["expired", "stuck", "next", "spared"];
        let images = ids.map(|id| Image {
            id: id.into(),
            size: 100,
            ..Image::default()
        });
        let attempts = |wanted| {
            let candidates = images.iter().map(|image| GcCandidate {
                image,
                is_expired: image.id == "expired",
            });
            let mut tried = Vec::new();
            let removed = remove_in_order(candidates.collect(), wanted, |image| {
                tried.push(image.id.as_str());
                std::future::ready(image.id != "stuck")
            });
            (removed.now_or_never().unwrap().bytes, tried)
        };
        assert_eq!(attempts(0), (100, vec!["expired"]));
        assert_eq!(attempts(150), (200, vec!["expired", "stuck", "next"]));
    }
}
