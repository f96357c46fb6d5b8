//! Keeps every kind of object watched, since any object may own or be owned.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, watch};

use crate::cache::resource::{API_SERVICES, CUSTOM_RESOURCE_DEFINITIONS};
use crate::cache::{Cache, Resource};
use crate::engine::Context;

/// A new kind that can't be listed holds up garbage collection for this long, once.
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
const DISCOVERY_PERIOD: Duration = Duration::from_secs(300);
/// The period after a discovery that failed, or that found a change.
const SHORT_PERIOD: Duration = Duration::from_secs(2);
/// A new kind shows in discovery a moment after its definition does.
const DISCOVERY_LAG: Duration = Duration::from_millis(500);

/// The value that it returns is false while the cache may lack the objects of some kind.
pub fn watch_all_kinds(cx: &Rc<Context>) -> watch::Receiver<bool> {
    let kinds_changed = Rc::new(Notify::new());
    for resource in [CUSTOM_RESOURCE_DEFINITIONS, API_SERVICES] {
        let kinds_changed = kinds_changed.clone();
        cx.on_change(resource, move |_, _| kinds_changed.notify_one());
    }
    let (has_all_kinds, receiver) = watch::channel(false);
    tokio::task::spawn_local(follow_discovery(
        cx.cache.clone(),
        has_all_kinds,
        kinds_changed,
    ));
    receiver
}

async fn follow_discovery(
    cache: Rc<Cache>,
    has_all_kinds: watch::Sender<bool>,
    kinds_changed: Rc<Notify>,
) {
    let mut watched = Vec::new();
    loop {
        let mut period = SHORT_PERIOD;
        match cache.discovery.fresh().await {
            Ok(discovered) => {
                let kinds = discovered.with_verbs(&["list", "watch", "delete"]);
                let resources = kinds.map(|kind| &kind.resource);
                let wanted: Vec<_> = resources.filter(|it| !it.is_event()).cloned().collect();
                if wanted == watched {
                    period = DISCOVERY_PERIOD;
                } else {
                    has_all_kinds.send_replace(false);
                    switch(&cache, &watched, &wanted, &discovered.failing_groups).await;
                    has_all_kinds.send_replace(true);
                    watched = wanted;
                }
            }
            Err(error) => tracing::warn!("can't discover the API's kinds: {error}"),
        }
        let _ = tokio::time::timeout(period, kinds_changed.notified()).await;
        tokio::time::sleep(DISCOVERY_LAG).await;
    }
}

/// Watches the `wanted` kinds in place of the `watched` ones, and waits until they are listed. The
/// kinds of a group that doesn't answer stay watched.
async fn switch(
    cache: &Rc<Cache>,
    watched: &[Resource],
    wanted: &[Resource],
    failing_groups: &[String],
) {
    cache.retain_discovered(|resource| {
        wanted.contains(resource) || failing_groups.iter().any(|it| *it == resource.api_version)
    });
    for resource in wanted {
        cache.watch(resource);
    }
    let added = wanted.iter().filter(|resource| !watched.contains(resource));
    let synced = futures::future::join_all(added.map(|resource| cache.wait_for_sync(resource)));
    let _ = tokio::time::timeout(LIST_TIMEOUT, synced).await;
}
