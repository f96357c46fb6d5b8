//! Garbage collection of images: those unused for too long, and the longest unused while the disk
//! is too full.

use std::{collections::HashSet, path::Path, sync::Arc, time::Duration};

use plimsoll_api::events::EventType;
use plimsoll_base::lock;
use plimsoll_cri::{Error, v1::Image};
use plimsoll_node_host::machine;
use tokio::time::Instant;

use super::{
    Reference,
    usage::{self, Ages, Candidate},
};
use crate::context::Context;

const PERIOD: Duration = Duration::from_secs(300);

pub async fn run(context: Arc<Context>) {
    let period = context
        .settings
        .image_maximum_gc_age
        .map_or(PERIOD, |age| age.div_f64(2.0).min(PERIOD));
    let _ = context
        .health
        .clone()
        .wait_for(|health| health.connections > 0)
        .await;
    loop {
        if let Err(error) = collect(&context).await {
            context.node_event(EventType::Warning, "ImageGCFailed", error.to_string());
        }
        tokio::time::sleep(period.max(Duration::from_secs(1))).await;
    }
}

/// All images. An image's age counts from the first list that has it.
pub async fn list(context: &Context) -> Result<Vec<Image>, Error> {
    let asked = Instant::now();
    let images = context.runtime.list_images().await?;
    lock(&context.images.usage).note_listed(&images, asked, Instant::now());
    Ok(images)
}

async fn collect(context: &Context) -> Result<(), Error> {
    let excess = excess(context).await?;
    let short = excess.saturating_sub(remove_unused(context, excess).await?.bytes);
    if short > 0 {
        let message = format!(
            "The image filesystem is {short} bytes too full, and no other image is eligible to go"
        );
        context.node_event(EventType::Warning, "FreeDiskSpaceFailed", message);
    }
    Ok(())
}

/// Tries to free at least `bytes`, for eviction. Says whether it removed an image.
pub async fn free(context: &Context, bytes: u64) -> Result<bool, Error> {
    Ok(remove_unused(context, bytes).await?.any)
}

#[derive(Debug, Default, PartialEq)]
struct Removed {
    any: bool,
    bytes: u64,
}

/// Removes the images that have expired, and others until `wanted` bytes are freed.
async fn remove_unused(context: &Context, wanted: u64) -> Result<Removed, Error> {
    let (settings, began) = (&context.settings, Instant::now());
    let (images, needed) = (list(context).await?, needed(context).await?);
    let (in_use, unused): (Vec<_>, Vec<_>) = images.iter().partition(|image| {
        let mut names = [&image.id]
            .into_iter()
            .chain(&image.repo_tags)
            .chain(&image.repo_digests);
        image.pinned || names.any(|name| needed.contains(name))
    });
    let candidates = {
        let (mut usage, now) = (lock(&context.images.usage), Instant::now());
        for image in in_use {
            usage.note_used(&image.id, now);
        }
        let ages = Ages {
            minimum: settings.image_minimum_gc_age,
            maximum: settings.image_maximum_gc_age,
        };
        usage.candidates(&unused, ages, now)
    };
    Ok(remove_in_order(candidates, wanted, |image| remove(context, image, began)).await)
}

/// An image that `remove` leaves in place frees nothing, so the next one is taken instead.
async fn remove_in_order<'a, F: Future<Output = bool>>(
    candidates: Vec<Candidate<'a>>,
    wanted: u64,
    mut remove: impl FnMut(&'a Image) -> F,
) -> Removed {
    let mut removed = Removed::default();
    for Candidate { image, is_expired } in candidates {
        if (is_expired || removed.bytes < wanted) && remove(image).await {
            removed = Removed {
                any: true,
                bytes: removed.bytes.saturating_add(image.size),
            };
        }
    }
    removed
}

/// Says whether the image is gone. One that a pod has asked for since `chosen_at` stays: its
/// container is on the way.
async fn remove(context: &Context, image: &Image, chosen_at: Instant) -> bool {
    if lock(&context.images.usage).was_used_since(&image.id, chosen_at) {
        return false;
    }
    let (runtime, name) = (
        &context.runtime,
        image.repo_tags.first().unwrap_or(&image.id),
    );
    tracing::info!("removing the unused image {name}");
    let left = async {
        runtime.remove_image(&image.id).await?;
        // If an image that stays counted as removed, eviction would remove it over and over, and
        // never go on to a pod.
        runtime.image_status(&image.id).await
    };
    let cause = match left.await {
        Ok(None) => {
            context.images.changed.notify_one();
            return true;
        }
        Ok(_) => "the runtime still has it".to_owned(),
        Err(error) => error.to_string(),
    };
    context.node_event(
        EventType::Warning,
        "ImageGCFailed",
        format!("Can't remove the image {name}: {cause}"),
    );
    false
}

/// The IDs and names of the images that containers and sandboxes use.
async fn needed(context: &Context) -> Result<HashSet<String>, Error> {
    let runtime = &context.runtime;
    let containers = runtime.list_containers().await?;
    let names = containers.into_iter().flat_map(|used| {
        [
            used.image_id,
            used.image_ref,
            used.image.unwrap_or_default().image,
        ]
    });
    let mut needed: HashSet<_> = names.collect();
    // Older runtimes don't pin the sandbox's image.
    let info = runtime.status(true).await?.info;
    let config = info
        .get("config")
        .and_then(|text| serde_json::from_str::<serde_json::Value>(text).ok());
    let configured = config
        .as_ref()
        .and_then(|config| config["sandboxImage"].as_str());
    let sandbox_images = configured
        .into_iter()
        .chain(context.settings.pod_infra_container_image.as_deref());
    for name in sandbox_images.filter(|name| Reference::parse(name).is_ok()) {
        let status = runtime.image_status(name).await?;
        needed.extend(status.map(|image| image.id));
    }
    Ok(needed)
}

async fn excess(context: &Context) -> Result<u64, Error> {
    let (settings, runtime) = (&context.settings, &context.runtime);
    let filesystems = runtime.image_fs_info().await?.image_filesystems;
    let folder = filesystems
        .into_iter()
        .next()
        .and_then(|usage| usage.fs_id)
        .unwrap_or_default()
        .mountpoint;
    let Ok(disk) = machine::filesystem(Path::new(&folder)) else {
        return Ok(0);
    };
    Ok(usage::excess(
        disk,
        settings.image_gc_high_threshold_percent,
        settings.image_gc_low_threshold_percent,
    ))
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
            let candidates = images.iter().map(|image| Candidate {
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
