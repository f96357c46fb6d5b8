//! The garbage collector. It deletes objects of any kind whose owners are gone. It also carries out
//! the deletion of an owner in the foreground, or with its dependents orphaned.
//!
//! The keys in its queue are UIDs, since they stand for objects of all kinds.

mod owners;
mod plan;
mod watches;

use std::rc::Rc;
use std::time::Duration;

use self::owners::{OwnerLookup, cached_owner};
use self::plan::{Dependents, Edit, Finalizing, is_waiting_for_dependents};
use crate::cache::{Change, Key, Object};
use crate::engine::{Context, concurrently};
use crate::error::Result;

/// How soon an owner is reconciled again while its dependents are changing.
const RECHECK_DELAY: Duration = Duration::from_millis(100);

pub fn start(cx: &Rc<Context>) {
    if cx.args.enable_garbage_collector == Some(false) {
        return;
    }
    let has_all_kinds = watches::watch_all_kinds(cx);
    let owners = Rc::new(OwnerLookup::default());
    cx.on_any_change({
        let owners = owners.clone();
        move |cx, change| {
            owners.on_change(cx, change);
            enqueue_affected(cx, change);
        }
    });
    cx.run_keys(async move |cx, key| {
        let _ = has_all_kinds.clone().wait_for(|has_all| *has_all).await;
        match cx.cache.by_uid(&key.name) {
            Some(object) if object.is_being_deleted() => finalize(cx, key, &object).await,
            Some(object) => collect(cx, &owners, &object).await,
            None => Ok(()),
        }
    });
}

fn enqueue_affected(cx: &Context, change: &Change) {
    let enqueue = |uid: &str| cx.enqueue(Key::cluster_scoped(uid));
    let object = change.object;
    let began_waiting =
        is_waiting_for_dependents(object) && change.alters(is_waiting_for_dependents);
    if change.new.is_none() || began_waiting {
        for dependent in cx.cache.dependents(&object.uid) {
            enqueue(dependent.uid.as_str());
        }
    }
    // An owner that is being deleted may have been waiting for this dependent.
    if let Some(old) = change.old
        && change.alters(|it| it.owner_references.clone())
    {
        for owner in old.owner_references.iter() {
            if cx
                .cache
                .by_uid(&owner.uid)
                .is_some_and(|it| it.is_being_deleted())
            {
                enqueue(&owner.uid);
            }
        }
    }
    let needs_reconcile = if object.is_being_deleted() {
        plan::pending_finalizer(object).is_some()
    } else {
        object.owner_references.iter().any(|owner| {
            cached_owner(cx, object, owner).is_none_or(|owner| is_waiting_for_dependents(&owner))
        })
    };
    if change.new.is_some() && needs_reconcile {
        enqueue(object.uid.as_str());
    }
}

/// Deletes the object if its owners are gone.
async fn collect(cx: &Context, owners: &OwnerLookup, object: &Rc<Object>) -> Result {
    let mut states = Vec::new();
    for owner in object.owner_references.iter() {
        states.push(owners.state(cx, object, owner).await?);
    }
    let dependents = if cx
        .cache
        .any_dependent(&object.uid, is_waiting_for_dependents)
    {
        Dependents::SomeWaiting
    } else if cx.cache.has_dependents(&object.uid) {
        Dependents::Some
    } else {
        Dependents::None
    };
    match plan::plan(object, &states, dependents) {
        Some(edit) => apply(cx, &edit).await,
        None => Ok(()),
    }
}

/// Does what the `orphan` or `foregroundDeletion` finalizer of a deleted object asks for.
async fn finalize(cx: &Context, key: &Key, owner: &Rc<Object>) -> Result {
    let Some(finalizer) = plan::pending_finalizer(owner) else {
        return Ok(());
    };
    let finalizing = Finalizing {
        finalizer,
        is_creating_dependent: cx.is_creating_dependent_of(&owner.uid),
        has_blocking_dependent: cx
            .cache
            .any_dependent(&owner.uid, |it| plan::blocks(it, owner)),
        to_orphan: match finalizer {
            plan::ORPHAN => cx.cache.dependents(&owner.uid),
            _ => Vec::new(),
        },
    };
    let plan = plan::plan_finalizing(owner, &finalizing);
    concurrently(plan.edits.iter().map(|edit| apply(cx, edit))).await?;
    if plan.recheck {
        cx.enqueue_after(key, RECHECK_DELAY);
    }
    Ok(())
}

async fn apply(cx: &Context, edit: &Edit) -> Result {
    match edit {
        Edit::Patch(object, patch) => cx.patch_unchanged(object, patch).await,
        Edit::Delete(object, policy) => cx.delete_unchanged(object, Some(*policy)).await,
    }
}
