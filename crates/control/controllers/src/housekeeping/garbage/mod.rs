//! The garbage collector: it deletes objects of any kind whose owners are gone, and carries out the
//! deletion of an owner in the foreground, or without its dependents. Its keys are UIDs.

mod kinds;
mod owners;
mod plan;

use std::time::Duration;

use self::owners::{Owners, cached};
use self::plan::{Dependents, Step, plan};
use crate::engine::*;

const FOREGROUND: &str = "foregroundDeletion";
const ORPHAN: &str = "orphan";
/// Until the next look at an owner whose dependents are changing.
const PAUSE: Duration = Duration::from_millis(100);

pub fn start(cx: &Rc<Context>) {
    if cx.args.enable_garbage_collector == Some(false) {
        return;
    }
    let (owners, is_complete) = (Rc::new(Owners::default()), kinds::follow(cx));
    let witness = owners.clone();
    cx.on_any(move |cx, change| {
        witness.notice(cx, change);
        notice(cx, change);
    });
    cx.run(async move |cx, key| {
        let _ = is_complete
            .clone()
            .wait_for(|is_complete| *is_complete)
            .await;
        match cx.store.by_uid(&key.name) {
            Some(object) if object.deleted.is_none() => collect(cx, &owners, &object).await,
            Some(object) => finalise(cx, key, &object).await,
            None => Ok(()),
        }
    });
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
        cx.store
            .dependents(&object.uid)
            .iter()
            .for_each(|dependent| wake(cx, dependent.uid.as_str()));
    }
    if change.alters(|it| it.owners.clone()) {
        let owners = change.old.iter().flat_map(|old| old.owners.iter());
        owners
            .filter(|owner| {
                cx.store
                    .by_uid(&owner.uid)
                    .is_some_and(|it| it.deleted.is_some())
            })
            .for_each(|owner| wake(cx, &owner.uid));
    }
    let needs_a_look = match object.deleted {
        Some(_) => object.has_finalizer(FOREGROUND) || object.has_finalizer(ORPHAN),
        None => object
            .owners
            .iter()
            .any(|owner| cached(cx, object, owner).is_none_or(|it| is_waiting(&it))),
    };
    if change.new.is_some() && needs_a_look {
        wake(cx, object.uid.as_str());
    }
}

async fn set_owners(cx: &Context, object: &Object, owners: Vec<Owner>) -> Outcome {
    ignore(
        404,
        cx.patch(object, "", json!({"metadata": {"ownerReferences": owners}}))
            .await,
    )
}

async fn collect(cx: &Context, owners: &Owners, object: &Object) -> Outcome {
    let mut standings = Vec::new();
    for owner in object.owners.iter() {
        standings.push(owners.standing(cx, object, owner).await?);
    }
    let dependents = if cx.store.any_dependent(&object.uid, is_waiting) {
        Dependents::SomeWaiting
    } else if cx.store.has_dependents(&object.uid) {
        Dependents::Some
    } else {
        Dependents::None
    };
    match plan(object, &standings, dependents) {
        Step::Keep => Ok(()),
        Step::SetOwners(owners) => set_owners(cx, object, owners).await,
        Step::Delete(propagation) => cx.delete_unchanged(object, propagation).await,
    }
}

/// For an object that is being deleted.
async fn finalise(cx: &Context, key: &Key, object: &Object) -> Outcome {
    let Some(finalizer) = [ORPHAN, FOREGROUND]
        .into_iter()
        .find(|name| object.has_finalizer(name))
    else {
        return Ok(());
    };
    let names_it = |owner: &Owner| owner.uid == object.uid.as_str();
    let blocks = |dependent: &Object| {
        dependent
            .owners
            .iter()
            .any(|it| names_it(it) && it.block_owner_deletion)
    };
    if cx.store.creating.borrow().contains(&object.uid) {
        cx.wake_in(key, PAUSE);
        return Ok(());
    } else if finalizer == ORPHAN && cx.store.has_dependents(&object.uid) {
        let others = |dependent: &Object| {
            dependent
                .owners
                .iter()
                .filter(|it| !names_it(it))
                .cloned()
                .collect()
        };
        let dependents = cx.store.dependents(&object.uid);
        all(dependents
            .iter()
            .map(|dependent| set_owners(cx, dependent, others(dependent))))
        .await?;
        cx.wake_in(key, PAUSE);
        return Ok(());
    } else if cx.store.any_dependent(&object.uid, blocks) {
        return Ok(());
    }
    let rest: Vec<_> = object
        .finalizers
        .iter()
        .filter(|name| *name != finalizer)
        .collect();
    ignore(
        404,
        cx.patch(object, "", json!({"metadata": {"finalizers": rest}}))
            .await,
    )
}
