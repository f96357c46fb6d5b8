//! Keeps every kind of object watched, since any object may own or be owned.

use std::time::Duration;

use tokio::sync::{Notify, watch};

use crate::engine::*;

/// A kind that can't be listed holds up the others for this long, once.
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
const REDISCOVERY: Duration = Duration::from_secs(300);
/// A new kind shows in discovery a moment after its definition does.
const SETTLING: Duration = Duration::from_millis(500);
/// Until the next look, after one that failed or that found a change.
const SHORT_PAUSE: Duration = Duration::from_secs(2);

/// What it returns is false while there are kinds whose objects may be missing from the cache.
pub fn follow(cx: &Rc<Context>) -> watch::Receiver<bool> {
    let (changed, (is_complete, receiver)) = (Rc::new(Notify::new()), watch::channel(false));
    for resource in [DEFINITIONS, API_SERVICES] {
        let changed = changed.clone();
        cx.on(resource, move |_, _| changed.notify_one());
    }
    tokio::task::spawn_local(rediscover(cx.store.clone(), is_complete, changed));
    receiver
}

async fn rediscover(store: Rc<Store>, is_complete: watch::Sender<bool>, changed: Rc<Notify>) {
    let mut known = Vec::<Resource>::new();
    loop {
        let mut pause = REDISCOVERY;
        match store.discover().await {
            Ok(kinds) => {
                let all: Vec<_> = kinds
                    .with(&["list", "watch", "delete"])
                    .filter(|it| !it.is_event())
                    .cloned()
                    .collect();
                if all != known {
                    is_complete.send_replace(false);
                    store.retain(|resource| {
                        all.contains(resource)
                            || kinds.failing.iter().any(|it| *it == resource.api_version)
                    });
                    all.iter().for_each(|resource| store.watch(resource));
                    let added = all.iter().filter(|resource| !known.contains(*resource));
                    let listed =
                        futures::future::join_all(added.map(|resource| store.listed(resource)));
                    let _ = tokio::time::timeout(LIST_TIMEOUT, listed).await;
                    is_complete.send_replace(true);
                    (known, pause) = (all, SHORT_PAUSE);
                }
            }
            Err(error) => {
                tracing::warn!("can't discover the API's kinds: {error}");
                pause = SHORT_PAUSE;
            }
        }
        let _ = tokio::time::timeout(pause, changed.notified()).await;
        tokio::time::sleep(SETTLING).await;
    }
}
