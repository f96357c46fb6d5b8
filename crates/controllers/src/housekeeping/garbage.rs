//! The garbage collector: it deletes objects of any kind whose owners are gone, and carries out the deletion of an
//! owner in the foreground, or without its dependents. Its keys are UIDs.

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::Duration;

use plimsoll_model::Uid;
use tokio::sync::{Notify, watch};

use crate::engine::*;

const FOREGROUND: &str = "foregroundDeletion";
const ORPHAN: &str = "orphan";
/// A kind that can't be listed holds up the others for this long.
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
const REDISCOVERY: Duration = Duration::from_secs(300);
/// A new kind shows in discovery a moment after its definition does.
const SETTLING: Duration = Duration::from_millis(500);
const ABSENT_REMEMBERED: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Present,
    /// It is being deleted, and waits for its dependents.
    Waiting,
    Absent,
}

struct Collector {
    /// Owners that the API server has said are gone. A UID never comes back.
    absent: RefCell<HashSet<(Rc<str>, String)>>,
    /// Owners whose deletion the watch has shown, for as long as they have dependents.
    deleted: RefCell<HashSet<Uid>>,
    /// False while there are kinds whose objects may be missing from the cache.
    is_complete: watch::Sender<bool>,
}

pub fn start(cx: &Rc<Context>) {
    if cx.args.enable_garbage_collector == Some(false) {
        return;
    }
    let (collector, changed) = (
        Rc::new(Collector { absent: RefCell::default(), deleted: RefCell::default(), is_complete: Default::default() }),
        Rc::new(Notify::new()),
    );
    for resource in [DEFINITIONS, API_SERVICES] {
        let changed = changed.clone();
        cx.on(resource, move |_, _| changed.notify_one());
    }
    let witness = collector.clone();
    cx.on_any(move |cx, change| {
        // The watch's word is the API server's too, and the owner's kind may be gone before it could be asked.
        if change.is_witnessed_deletion && cx.store.has_dependents(&change.object.uid) {
            witness.deleted.borrow_mut().insert(change.object.uid.clone());
        }
        if change.alters(|it| it.owners.clone()) {
            for owner in change.old.iter().flat_map(|old| old.owners.iter()).map(|owner| Uid::new(&owner.uid)) {
                if !cx.store.has_dependents(&owner) {
                    witness.deleted.borrow_mut().remove(&owner);
                }
            }
        }
        notice(cx, change);
    });
    tokio::task::spawn_local(follow_kinds(cx.store.clone(), collector.clone(), changed));
    cx.run(async move |cx, key| {
        let _ = collector.is_complete.subscribe().wait_for(|is_complete| *is_complete).await;
        match cx.store.by_uid(&key.name) {
            Some(object) if object.deleted.is_none() => collector.collect(cx, &object).await,
            Some(object) => finalise(cx, key, &object).await,
            None => Ok(()),
        }
    });
}

async fn follow_kinds(store: Rc<Store>, collector: Rc<Collector>, changed: Rc<Notify>) {
    let mut known = Vec::new();
    loop {
        let (found, mut pause) = (store.discover().await, REDISCOVERY);
        match found {
            Ok(kinds) => {
                let all: Vec<_> =
                    kinds.with(&["list", "watch", "delete"]).filter(|it| it.plural != "events").cloned().collect();
                if all != known {
                    collector.is_complete.send_replace(false);
                    store.retain(|resource| {
                        all.contains(resource) || kinds.failing.iter().any(|it| *it == resource.api_version)
                    });
                    all.iter().for_each(|resource| store.watch(resource));
                    let listed = futures::future::join_all(all.iter().map(|resource| store.listed(resource)));
                    let _ = tokio::time::timeout(LIST_TIMEOUT, listed).await;
                    collector.is_complete.send_replace(true);
                    (known, pause) = (all, SETTLING * 4);
                }
            }
            Err(error) => {
                tracing::warn!("can't discover the API's kinds: {error}");
                pause = SETTLING * 2;
            }
        }
        let _ = tokio::time::timeout(pause, changed.notified()).await;
        tokio::time::sleep(SETTLING).await;
    }
}

fn wake(cx: &Context, uid: &str) {
    cx.wake(Key::new("", uid));
}

fn is_waiting(object: &Object) -> bool {
    object.deleted.is_some() && object.has_finalizer(FOREGROUND)
}

fn notice(cx: &Context, change: &Change) {
    let object = change.object;
    if change.new.is_none() || (is_waiting(object) && change.alters(is_waiting)) {
        cx.store.dependents(&object.uid).iter().for_each(|dependent| wake(cx, dependent.uid.as_str()));
    }
    if change.alters(|it| it.owners.clone()) {
        let owners = change.old.iter().flat_map(|old| old.owners.iter());
        owners
            .filter(|owner| cx.store.by_uid(&owner.uid).is_some_and(|it| it.deleted.is_some()))
            .for_each(|owner| wake(cx, &owner.uid));
    }
    let needs_a_look = match object.deleted {
        Some(_) => object.has_finalizer(FOREGROUND) || object.has_finalizer(ORPHAN),
        None => object.owners.iter().any(|owner| cached(cx, object, owner).is_none_or(|it| is_waiting(&it))),
    };
    if change.new.is_some() && needs_a_look {
        wake(cx, object.uid.as_str());
    }
}

/// An owner in another namespace doesn't count.
fn cached(cx: &Context, dependent: &Object, owner: &Owner) -> Option<Rc<Object>> {
    cx.store.by_uid(&owner.uid).filter(|it| !it.resource.is_namespaced || it.key.namespace == dependent.key.namespace)
}

async fn set_owners(cx: &Context, object: &Object, owners: Vec<Owner>) -> Outcome {
    ignore(404, cx.patch(object, "", json!({"metadata": {"ownerReferences": owners}})).await)
}

impl Collector {
    /// Only the API server's word makes an owner absent.
    async fn standing(&self, cx: &Context, dependent: &Object, owner: &Owner) -> Result<Standing, Error> {
        if cached(cx, dependent, owner).is_some_and(|it| !is_waiting(&it)) {
            return Ok(Standing::Present);
        }
        let identity = (dependent.key.namespace.clone(), owner.uid.clone());
        if self.deleted.borrow().contains(&Uid::new(&owner.uid)) || self.absent.borrow().contains(&identity) {
            return Ok(Standing::Absent);
        }
        let resource = cx.store.resolve(&owner.api_version, &owner.kind).await?;
        // Such a reference can never be looked up, and as upstream we leave the object alone.
        if (resource.is_namespaced && !dependent.resource.is_namespaced) || ["", ".", ".."].contains(&&*owner.name) {
            return Ok(Standing::Present);
        }
        let live = cx.live(&resource, &dependent.key.beside(&owner.name)).await;
        if live.as_ref().is_err_and(|error| error.code() == Some(404)) {
            cx.store.discover().await?;
        }
        let Some(live) = live?.filter(|it| it["uid"] == owner.uid) else {
            let mut absent = self.absent.borrow_mut();
            if absent.len() >= ABSENT_REMEMBERED {
                absent.clear();
            }
            absent.insert(identity);
            return Ok(Standing::Absent);
        };
        let waits = !live["deletionTimestamp"].is_null() && live["finalizers"].items().contains(&json!(FOREGROUND));
        Ok(if waits { Standing::Waiting } else { Standing::Present })
    }

    async fn collect(&self, cx: &Context, object: &Rc<Object>) -> Outcome {
        let (mut kept, mut is_awaited) = (Vec::new(), false);
        for owner in object.owners.iter() {
            match self.standing(cx, object, owner).await? {
                Standing::Present => kept.push(owner.clone()),
                standing => is_awaited |= standing == Standing::Waiting,
            }
        }
        if kept.len() == object.owners.len() {
            return Ok(());
        } else if !kept.is_empty() {
            return set_owners(cx, object, kept).await;
        }
        let dependents = cx.store.dependents(&object.uid);
        // This may be a circle, in which each would wait for the next for ever.
        if is_awaited
            && dependents.iter().any(|it| is_waiting(it))
            && object.owners.iter().any(|it| it.block_owner_deletion)
        {
            return set_owners(
                cx,
                object,
                object.owners.iter().map(|it| Owner { block_owner_deletion: false, ..it.clone() }).collect(),
            )
            .await;
        }
        let propagation = match () {
            () if (is_awaited && !dependents.is_empty()) || object.has_finalizer(FOREGROUND) => Propagation::Foreground,
            () if object.has_finalizer(ORPHAN) => Propagation::Orphan,
            () => Propagation::Background,
        };
        cx.delete_unchanged(object, propagation).await
    }
}

/// For an object that is being deleted.
async fn finalise(cx: &Context, key: &Key, object: &Object) -> Outcome {
    let Some(finalizer) = [ORPHAN, FOREGROUND].into_iter().find(|name| object.has_finalizer(name)) else {
        return Ok(());
    };
    let names_it = |owner: &Owner| owner.uid == object.uid.as_str();
    let dependents = cx.store.dependents(&object.uid);
    if cx.store.creating.borrow().contains(&object.uid) {
        cx.wake_in(key, SETTLING / 5);
        return Ok(());
    } else if finalizer == ORPHAN && !dependents.is_empty() {
        let others = |dependent: &Object| dependent.owners.iter().filter(|it| !names_it(it)).cloned().collect();
        cx.wake_in(key, SETTLING / 5);
        return all(dependents.iter().map(|dependent| set_owners(cx, dependent, others(dependent)))).await;
    } else if dependents.iter().any(|it| it.owners.iter().any(|owner| names_it(owner) && owner.block_owner_deletion)) {
        return Ok(());
    }
    let rest: Vec<_> = object.finalizers.iter().filter(|name| *name != finalizer).collect();
    ignore(404, cx.patch(object, "", json!({"metadata": {"finalizers": rest}})).await)
}
