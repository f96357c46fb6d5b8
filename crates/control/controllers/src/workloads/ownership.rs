//! Which objects are an owner's: it adopts the orphans that its selector matches, and lets go of
//! those that it no longer does.

use http::Method;

use crate::engine::*;

/// Oldest first.
pub async fn claim(
    cx: &Context,
    owner: &Object,
    resource: &Resource,
) -> Result<Vec<Rc<Object>>, Error> {
    claim_if(cx, owner, resource, &|object| owner.selects(object)).await
}

/// As [`claim`], with `matches` in place of the selector.
pub async fn claim_if(
    cx: &Context,
    owner: &Object,
    resource: &Resource,
    matches: &dyn Fn(&Object) -> bool,
) -> Result<Vec<Rc<Object>>, Error> {
    adopt(cx, owner, resource, matches, &[]).await?;
    keep_matching(cx, owner, controlled(cx, owner, resource), matches).await
}

/// Lets go of those of `owned` that don't match, and returns the others.
pub async fn keep_matching(
    cx: &Context,
    owner: &Object,
    owned: Vec<Rc<Object>>,
    matches: &dyn Fn(&Object) -> bool,
) -> Result<Vec<Rc<Object>>, Error> {
    let (kept, strays): (Vec<_>, Vec<_>) = owned.into_iter().partition(|object| matches(object));
    if owner.deleted.is_none() {
        let release = json!({"metadata": {"ownerReferences": [{"$patch": "delete", "uid": owner.uid.as_str()}]}});
        all(strays
            .iter()
            .map(|stray| cx.amend(stray, "", release.clone())))
        .await?;
    }
    Ok(kept)
}

/// What is adopted gets `finalizers`.
pub async fn adopt(
    cx: &Context,
    owner: &Object,
    resource: &Resource,
    matches: &dyn Fn(&Object) -> bool,
    finalizers: &[&str],
) -> Outcome {
    let mut orphans = cx.store.orphans(resource, &owner.key.namespace);
    orphans.retain(|orphan| orphan.deleted.is_none() && matches(orphan));
    if orphans.is_empty() || owner.deleted.is_some() {
        return Ok(());
    }
    // They may be orphans because this very owner is being deleted, which the cache doesn't show
    // yet.
    let live = cx
        .call(Method::GET, &owner.resource.path(&owner.key), &Value::Null)
        .await?;
    if live["metadata"]["uid"] != owner.uid.as_str()
        || !live["metadata"]["deletionTimestamp"].is_null()
    {
        return Err(Error::Malformed(format!("{} is being deleted", owner.key)));
    }
    let mut adoption = json!({"metadata": {"ownerReferences": [owner.as_owner()]}});
    finalizers
        .iter()
        .for_each(|name| adoption["metadata"]["finalizers"].push(json!(name)));
    all(orphans
        .iter()
        .map(|orphan| cx.amend(orphan, "", adoption.clone())))
    .await
}

/// Whether it has a pod that hasn't ended, even one that is being deleted.
pub fn has_running_pods(cx: &Context, owner: &Object) -> bool {
    let is_running =
        |pod: &Object| pod.key.namespace == owner.key.namespace && !pod.pod().phase.has_ended();
    cx.store.any_dependent(&owner.uid, |it| {
        it.resource.is(PODS) && it.is_controlled_by(owner) && is_running(it)
    })
}

/// Oldest first.
pub fn controlled(cx: &Context, owner: &Object, resource: &Resource) -> Vec<Rc<Object>> {
    let mut found = cx.store.dependents(&owner.uid);
    found.retain(|it| {
        it.resource.is(resource)
            && it.is_controlled_by(owner)
            && it.key.namespace == owner.key.namespace
    });
    found.sort_unstable_by(|a, b| (a.created, a.name()).cmp(&(b.created, b.name())));
    found
}
