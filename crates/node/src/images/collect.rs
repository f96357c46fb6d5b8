//! Garbage collection of images: those unused for too long, and the longest unused while the disk is too full.

use std::{collections::HashSet, sync::Arc, time::Duration};

use plimsoll_api::{events::Severity, lock};
use plimsoll_cri::v1::{Empty, Image, ImageRequest, ListContainersRequest, RuntimeStatusRequest};
use tokio::time::Instant;

use crate::{context::Context, runtime::Error};

const PERIOD: Duration = Duration::from_secs(300);

pub async fn run(context: Arc<Context>) {
    let period = context.settings.image_maximum_gc_age.map_or(PERIOD, |age| (age / 2).min(PERIOD));
    let _ = context.health.clone().wait_for(|health| health.connections > 0).await;
    loop {
        if let Err(error) = free(&context, 0).await {
            context.node_event(Severity::Warning, "ImageGCFailed", error.to_string());
        }
        tokio::time::sleep(period.max(Duration::from_secs(1))).await;
    }
}

pub async fn list(context: &Context) -> Result<Vec<Image>, Error> {
    Ok(context.runtime.call(context.runtime.images().list_images(Empty {})).await?.images)
}

/// One collection, which tries to free at least `wanted` bytes. Says whether it removed an image.
pub async fn free(context: &Context, wanted: u64) -> Result<bool, Error> {
    let (settings, runtime) = (&context.settings, &context.runtime);
    let (images, needed) = (list(context).await?, needed(context).await?);
    let excess = excess(context).await?;
    let idle: Vec<_> = {
        let (mut used, now) = (lock(&context.images.used), Instant::now());
        used.retain(|id, _| images.iter().any(|image| image.id == *id));
        let idle = images.iter().filter_map(|image| {
            let last = used.entry(image.id.clone()).or_insert(now);
            let mut names = [&image.id].into_iter().chain(&image.repo_tags).chain(&image.repo_digests);
            if image.pinned || names.any(|name| needed.contains(name)) {
                *last = now;
                return None;
            }
            Some((image, now - *last))
        });
        idle.collect()
    };
    let (doomed, short) =
        choose(idle, excess.max(wanted), settings.image_minimum_gc_age, settings.image_maximum_gc_age);
    let (decided, mut removed) = (Instant::now(), false);
    for image in doomed {
        if lock(&context.images.used).get(&image.id).is_some_and(|last| *last >= decided) {
            continue;
        }
        tracing::info!("removing the unused image {}", image.repo_tags.first().unwrap_or(&image.id));
        runtime.call(runtime.images().remove_image(ImageRequest::of(&image.id))).await?;
        context.images.changed.notify_one();
        removed = true;
    }
    if short > 0 && wanted == 0 {
        let message = format!("The image filesystem is {short} bytes too full, and no other image is eligible to go");
        context.node_event(Severity::Warning, "FreeDiskSpaceFailed", message);
    }
    Ok(removed)
}

/// The IDs and names of the images that containers and sandboxes use.
async fn needed(context: &Context) -> Result<HashSet<String>, Error> {
    let runtime = &context.runtime;
    let containers = runtime.call(runtime.pods().list_containers(ListContainersRequest::default())).await?.containers;
    let names = containers.into_iter().flat_map(|used| [used.image_ref, used.image.unwrap_or_default().image]);
    let mut needed: HashSet<_> = names.collect();
    // Older runtimes don't pin the sandbox's image.
    let info = runtime.call(runtime.pods().status(RuntimeStatusRequest { verbose: true })).await?.info;
    let config = info.get("config").and_then(|text| serde_json::from_str::<serde_json::Value>(text).ok());
    let configured = config.as_ref().and_then(|config| config["sandboxImage"].as_str());
    for name in configured.into_iter().chain(context.settings.pod_infra_container_image.as_deref()) {
        let status = runtime.call(runtime.images().image_status(ImageRequest::of(name))).await?;
        needed.extend(status.image.map(|image| image.id));
    }
    Ok(needed)
}

/// The bytes to free to get from above the high threshold to the low one.
async fn excess(context: &Context) -> Result<u64, Error> {
    let (settings, runtime) = (&context.settings, &context.runtime);
    let mut filesystems = runtime.call(runtime.images().image_fs_info(Empty {})).await?.image_filesystems;
    let place = filesystems.pop().and_then(|usage| usage.fs_id).unwrap_or_default().mountpoint;
    let Ok(disk) = rustix::fs::statvfs(place) else { return Ok(0) };
    let (size, used) = (disk.f_blocks * disk.f_frsize, (disk.f_blocks - disk.f_bavail) * disk.f_frsize);
    let mark = |percent: u8| size / 100 * u64::from(percent);
    let high = settings.image_gc_high_threshold_percent;
    Ok(if high < 100 && used >= mark(high) {
        used.saturating_sub(mark(settings.image_gc_low_threshold_percent))
    } else {
        0
    })
}

/// Which images go, given how long each has been idle, and how much of `excess` is left after that.
fn choose(
    mut idle: Vec<(&Image, Duration)>,
    mut excess: u64,
    least: Duration,
    most: Option<Duration>,
) -> (Vec<&Image>, u64) {
    idle.sort_by_key(|(_, age)| std::cmp::Reverse(*age));
    idle.retain(|(image, age)| {
        let goes = most.is_some_and(|most| *age > most) || (excess > 0 && *age >= least);
        excess = excess.saturating_sub(if goes { image.size } else { 0 });
        goes
    });
    (idle.into_iter().map(|(image, _)| image).collect(), excess)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_unused_go_first_and_young_ones_never() {
        let images = ["young", "old", "middle"].map(|id| Image { id: id.into(), size: 100, ..Image::default() });
        let chosen = |excess, most: Option<u64>| {
            let idle = images.iter().zip([10, 1000, 500].map(Duration::from_secs)).collect();
            let (doomed, short) = choose(idle, excess, Duration::from_secs(120), most.map(Duration::from_secs));
            (doomed.iter().map(|image| image.id.as_str()).collect::<Vec<_>>(), short)
        };
        assert_eq!(chosen(0, None), (vec![], 0));
        assert_eq!(chosen(0, Some(600)), (vec!["old"], 0));
        assert_eq!(chosen(100, None), (vec!["old"], 0));
        assert_eq!(chosen(250, None), (vec!["old", "middle"], 50));
    }
}
