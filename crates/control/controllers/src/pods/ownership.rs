//! Finds the objects that an owner controls.
//!
//! An owner *adopts* the orphans that its selector matches, and *releases* those of its objects
//! that no longer match. To *claim* is to do both.

use std::rc::Rc;

use crate::cache::resource::PODS;
use crate::cache::{Cache, Key, Object, Resource};
use crate::engine::{Context, Patch, concurrently};
use crate::error::{Error, Result};

#[derive(Debug, thiserror::Error)]
enum AdoptionError {
    #[error("{0} is being deleted")]
    OwnerDeleted(Key),
}

/// Claims objects by the owner's selector, and returns all that it then controls, oldest first.
pub async fn claim(cx: &Context, owner: &Object, resource: &Resource) -> Result<Vec<Rc<Object>>> {
    claim_matching(cx, owner, resource, &|object| owner.selects(object)).await
}

/// Like [`claim`], with `matches` in place of the selector.
pub async fn claim_matching(
    cx: &Context,
    owner: &Object,
    resource: &Resource,
    matches: &dyn Fn(&Object) -> bool,
) -> Result<Vec<Rc<Object>>> {
    adopt(cx, owner, resource, matches, &[]).await?;
    let owned = controlled(&cx.cache, owner, resource);
    release_unmatched(cx, owner, owned, matches).await
}

/// Releases those of `owned` that don't match, and returns the others. An owner that is being
/// deleted releases nothing.
pub async fn release_unmatched(
    cx: &Context,
    owner: &Object,
    mut owned: Vec<Rc<Object>>,
    matches: &dyn Fn(&Object) -> bool,
) -> Result<Vec<Rc<Object>>> {
    let unmatched: Vec<_> = owned.extract_if(.., |object| !matches(object)).collect();
    if !owner.is_being_deleted() {
        let release = Patch::RemoveOwner(owner.uid.clone());
        concurrently(unmatched.iter().map(|object| cx.patch(object, &release))).await?;
    }
    Ok(owned)
}

/// Adopts the orphans that match, and gives them `finalizers`.
pub async fn adopt(
    cx: &Context,
    owner: &Object,
    resource: &Resource,
    matches: &dyn Fn(&Object) -> bool,
    finalizers: &[&str],
) -> Result {
    let mut orphans = cx.cache.orphans_in(resource, owner.namespace());
    orphans.retain(|orphan| !orphan.is_being_deleted() && matches(orphan));
    if orphans.is_empty() || owner.is_being_deleted() {
        return Ok(());
    }
    // They may be orphans because this very owner is being deleted, which the cache may not show
    // yet.
    let live = cx.live_metadata(&owner.resource, &owner.key).await?;
    if live.is_none_or(|live| live.uid != owner.uid.as_str() || live.deletion_timestamp.is_some()) {
        let error = AdoptionError::OwnerDeleted(owner.key.clone());
        return Err(Error::controller(error));
    }
    let finalizers = finalizers.iter().map(ToString::to_string).collect();
    let adoption = Patch::AddOwner(owner.controller_reference(), finalizers);
    concurrently(orphans.iter().map(|orphan| cx.patch(orphan, &adoption))).await
}

/// The objects of a kind that `owner` controls, oldest first.
pub fn controlled(cache: &Cache, owner: &Object, resource: &Resource) -> Vec<Rc<Object>> {
    let mut owned = cache.dependents(&owner.uid);
    owned.retain(|object| controls(owner, resource, object));
    owned.sort_unstable_by(|a, b| {
        (a.creation_timestamp, a.name()).cmp(&(b.creation_timestamp, b.name()))
    });
    owned
}

/// Whether `owner` has a pod that hasn't terminated, even one that is being deleted.
pub fn has_running_pods(cache: &Cache, owner: &Object) -> bool {
    cache.any_dependent(&owner.uid, |object| {
        controls(owner, PODS, object) && !object.pod().phase.is_terminal()
    })
}

/// Anyone may write an owner reference, but it counts only within the owner's namespace.
fn controls(owner: &Object, resource: &Resource, object: &Object) -> bool {
    object.resource.is(resource)
        && object.is_controlled_by(owner)
        && object.namespace() == owner.namespace()
}
