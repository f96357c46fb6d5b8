//! Which objects are an owner's: it adopts the orphans that its selector matches, and lets go of those that it no longer does.

use http::Method;

use crate::engine::*;

/// Oldest first.
pub async fn claim(cx: &Context, owner: &Object, resource: &Resource) -> Result<Vec<Rc<Object>>, Error> {
    claim_with(cx, owner, resource, &|_| true, &[]).await
}

/// `also` narrows the selector, and what is adopted gets `finalizers`.
pub async fn claim_with(
    cx: &Context,
    owner: &Object,
    resource: &Resource,
    also: &dyn Fn(&Object) -> bool,
    finalizers: &[&str],
) -> Result<Vec<Rc<Object>>, Error> {
    let matches = |object: &Object| owner.selects(object) && also(object);
    if owner.deleted.is_none() {
        adopt(cx, owner, resource, &matches, finalizers).await?;
        for stray in controlled(cx, owner, resource).iter().filter(|object| !matches(object)) {
            let release = json!({"metadata": {"ownerReferences": [{"$patch": "delete", "uid": owner.uid.as_str()}]}});
            cx.amend(stray, "", release).await?;
        }
    }
    Ok(controlled(cx, owner, resource).into_iter().filter(|object| matches(object)).collect())
}

pub async fn adopt(
    cx: &Context,
    owner: &Object,
    resource: &Resource,
    matches: &dyn Fn(&Object) -> bool,
    finalizers: &[&str],
) -> Outcome {
    let mut orphans = cx.store.orphans(resource, &owner.key.namespace);
    orphans.retain(|orphan| orphan.deleted.is_none() && matches(orphan));
    if !orphans.is_empty() {
        // They may be orphans because this very owner is being deleted, which the cache doesn't show yet.
        let live = cx.call(Method::GET, &owner.resource.path(&owner.key), &Value::Null).await?;
        if live["metadata"]["uid"] != owner.uid.as_str() || !live["metadata"]["deletionTimestamp"].is_null() {
            return Err(Error::Malformed(format!("{} is being deleted", owner.key)));
        }
    }
    let mut adoption = json!({"metadata": {"ownerReferences": [owner.as_owner()]}});
    finalizers.iter().for_each(|name| adoption["metadata"]["finalizers"].push(json!(name)));
    all(orphans.iter().map(|orphan| cx.amend(orphan, "", adoption.clone()))).await
}

/// Oldest first.
pub fn controlled(cx: &Context, owner: &Object, resource: &Resource) -> Vec<Rc<Object>> {
    let mut found = cx.store.dependents(&owner.uid);
    found
        .retain(|it| it.resource.is(resource) && it.is_controlled_by(owner) && it.key.namespace == owner.key.namespace);
    found.sort_by(|a, b| (a.created, &a.key).cmp(&(b.created, &b.key)));
    found
}
