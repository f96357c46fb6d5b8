//! The namespace controller: it empties a namespace that is being deleted, and then lets it go.
//!
//! It asks the API server what is in the namespace, not the cache, which may lack the newest
//! objects and doesn't have every kind.

mod plan;

use std::rc::Rc;

use futures::StreamExt;

use self::plan::{Plan, Remaining, plan};
use crate::cache::resource::{NAMESPACES, PODS};
use crate::cache::{Key, Object, Resource, Typed};
use crate::engine::{Context, DeleteOptions, Propagation, concurrently};
use crate::error::{Error, Result, ignore_not_found};
use crate::views::LiveMetadata;

/// How many kinds are deleted at once.
const CONCURRENT_KINDS: usize = 4;

#[derive(Debug, thiserror::Error)]
#[error("the namespace is no longer being deleted")]
struct NoLongerDeleted;

pub fn start(cx: &Rc<Context>) {
    cx.on_change(NAMESPACES, |cx, change| {
        let deletion = |it: &Object| (it.deletion_timestamp, it.finalizers.clone());
        if change.object.is_being_deleted() && change.alters(deletion) {
            cx.enqueue(change.object.key.clone());
        }
    });
    // Each reconcile lists all that is left. So it comes early only when the last object of a kind
    // has gone.
    cx.on_any_change(|cx, change| {
        let namespace = change.object.namespace();
        if change.new.is_none()
            && cx.cache.is_namespace_terminating(namespace)
            && !cx.cache.has_any_in(&change.object.resource, namespace)
        {
            cx.enqueue_at(&Key::cluster_scoped(namespace), cx.now());
        }
    });
    cx.run(NAMESPACES, reconcile);
}

async fn reconcile(cx: &Context, object: &Rc<Object>) -> Result {
    let namespace = Typed::new(object)?;
    if !plan::is_finalizing(&namespace) {
        return Ok(());
    }
    // Pods go first, so that none runs without its network policies and its Secrets.
    let mut remaining = Remaining::since(cx.now());
    remaining.add(PODS, delete_all(cx, object, PODS, true).await);
    loop {
        match plan(&namespace, &remaining, cx.now()) {
            Plan::DeleteOtherKinds => delete_other_kinds(cx, object, &mut remaining).await?,
            Plan::Finalize(update) => {
                return ignore_not_found(cx.update_subresource(&update, "/finalize").await);
            }
            Plan::Wait { status, until } => {
                cx.enqueue_at(&object.key, until);
                return cx.update_status(status).await;
            }
            Plan::Nothing => return Ok(()),
        }
    }
}

async fn delete_other_kinds(cx: &Context, namespace: &Object, remaining: &mut Remaining) -> Result {
    let discovered = cx.cache.discovery.fresh().await?;
    let kinds = discovered.with_verbs(&["list", "delete"]);
    let deletions = kinds
        .filter(|kind| kind.resource.is_namespaced)
        .map(async |kind| {
            let as_collection = kind.has_verb("deletecollection");
            let left = delete_all(cx, namespace, &kind.resource, as_collection).await;
            (&kind.resource, left)
        });
    let results = futures::stream::iter(deletions).buffered(CONCURRENT_KINDS);
    for (resource, left) in results.collect::<Vec<_>>().await {
        remaining.add(resource, left);
    }
    remaining.finish_discovered_kinds(&discovered.failing_groups);
    Ok(())
}

/// Deletes the namespace's objects of one kind, and returns those that are left.
async fn delete_all(
    cx: &Context,
    namespace: &Object,
    resource: &Resource,
    as_collection: bool,
) -> Result<Vec<LiveMetadata>> {
    let name = namespace.name();
    let found = cx.list_live_metadata(resource, name).await?;
    let is_undeleted = |object: &&LiveMetadata| object.deletion_timestamp.is_none();
    let undeleted: Vec<_> = found.iter().filter(is_undeleted).collect();
    if undeleted.is_empty() {
        return Ok(found);
    }
    // The cache may be behind: there may be a new namespace of this name, or a restore may have
    // undone the deletion.
    let live = cx.live_metadata(NAMESPACES, &namespace.key).await?;
    if !live
        .is_some_and(|live| live.uid == namespace.uid.as_str() && live.deletion_timestamp.is_some())
    {
        return Err(Error::controller(NoLongerDeleted));
    }
    let options = DeleteOptions::from(Some(Propagation::Background));
    if as_collection {
        match cx.delete_collection(resource, name, options).await {
            Ok(()) => return cx.list_live_metadata(resource, name).await,
            Err(error) if plan::is_unsupported(&error) => {}
            Err(error) => return Err(error),
        }
    }
    let keys = undeleted.iter().map(|object| Key::new(name, &object.name));
    concurrently(keys.map(async |key| cx.delete_by_key(resource, &key, options).await)).await?;
    cx.list_live_metadata(resource, name).await
}
