//! The resource quota controller: it counts what each ResourceQuota's namespace uses.
//!
//! The API server adds to the count as it admits objects, and a cache that lacks the newest objects
//! would count too few. So this counts anew only when something is freed or changed, and once more
//! when the quota has come to rest. That last count gives back what was charged for an object that
//! was never stored, or was charged on top of a count that we were just about to lower.

mod amounts;
mod object_usage;
mod plan;
mod pod_usage;
mod scopes;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use self::plan::{Counted, GroupResource, NamesByResource};
use crate::cache::resource::{PERSISTENT_VOLUME_CLAIMS, PODS, RESOURCE_QUOTAS, SERVICES};
use crate::cache::{Change, Key, Object, Resource, Typed};
use crate::engine::Context;
use crate::error::{Error, Result};
use crate::views::resource_quota::{ResourceQuota, ResourceQuotaSpec};

/// A quota is at rest once its status has not changed for this long.
const REST: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
enum CountError {
    #[error("the API server has no {0} to count")]
    NotServed(GroupResource),
    #[error("{0} can't be listed yet")]
    NotSynced(GroupResource),
}

/// What each quota limits. It is kept so that a change to an object needs no quota to be parsed.
type Limited = RefCell<HashMap<Key, Rc<NamesByResource>>>;

pub fn start(cx: &Rc<Context>) {
    let limited = Rc::new(Limited::default());
    cx.on_change(RESOURCE_QUOTAS, {
        let limited = limited.clone();
        move |cx, change| on_quota_change(cx, change, &limited)
    });
    for resource in [PODS, SERVICES, PERSISTENT_VOLUME_CLAIMS] {
        cx.watch(resource);
    }
    cx.on_any_change({
        let limited = limited.clone();
        move |cx, change| on_object_change(cx, change, &limited)
    });
    cx.run(RESOURCE_QUOTAS, async move |cx, quota| {
        let names = limited
            .borrow()
            .get(&quota.key)
            .cloned()
            .unwrap_or_default();
        reconcile(cx, &Typed::new(quota)?, &names).await
    });
}

fn spec_of(quota: &Object) -> ResourceQuotaSpec {
    quota.view::<ResourceQuota>().unwrap_or_default().spec
}

fn on_quota_change(cx: &Context, change: &Change, limited: &Limited) {
    let key = change.object.key.clone();
    if !change.alters(spec_of) {
        return cx.postpone(&key, REST);
    }
    cx.enqueue(key.clone());
    match change.new {
        Some(quota) => limited
            .borrow_mut()
            .insert(key, plan::names_by_resource(&spec_of(quota)).into()),
        None => limited.borrow_mut().remove(&key),
    };
}

fn on_object_change(cx: &Context, change: &Change, limited: &Limited) {
    let namespace = change.object.namespace();
    let Some(old) = change.old else { return };
    if !cx.cache.has_any_in(RESOURCE_QUOTAS, namespace)
        || change
            .new
            .is_some_and(|new| !plan::usage_may_differ(old, new))
    {
        return;
    }
    let resource = GroupResource::of(&change.object.resource);
    for quota in cx.cache.list_in(RESOURCE_QUOTAS, namespace) {
        if limited
            .borrow()
            .get(&quota.key)
            .is_some_and(|it| it.contains_key(&resource))
        {
            cx.enqueue(quota.key.clone());
        }
    }
}

/// A resource that can't be counted just now keeps its last count, and holds up no other.
async fn reconcile(
    cx: &Context,
    quota: &Typed<ResourceQuota>,
    limited: &NamesByResource,
) -> Result {
    let key = &quota.object.key;
    cx.enqueue_after(key, cx.args.resource_quota_sync_period);
    let mut counted = Vec::new();
    let mut result = Ok(());
    for (wanted, names) in limited {
        match watch_for_counting(cx, wanted).await {
            Ok(Some(resource)) => {
                let objects = cx.cache.list_in(&resource, &key.namespace);
                cx.throttle(key, objects.len());
                counted.push(Counted {
                    resource,
                    names,
                    objects,
                });
            }
            Ok(None) => {}
            Err(error) => result = Err(error),
        }
    }
    let plan = plan::plan(quota, &counted, cx.now());
    if let Some(time) = plan.recount_at {
        cx.enqueue_at(key, time);
    }
    cx.update_status(plan.status).await.and(result)
}

/// Returns the resource once the cache has all its objects, or `None` if it is never counted.
async fn watch_for_counting(cx: &Context, wanted: &GroupResource) -> Result<Option<Resource>> {
    let found = cx.cache.discovery.find(|all| {
        let countable = all.with_verbs(&["create", "list", "watch", "delete"]);
        let mut resources = countable.map(|it| &it.resource);
        resources.find(|it| it.plural == wanted.plural && it.group() == wanted.group)
    });
    let Some(resource) = found.await? else {
        return Err(Error::controller(CountError::NotServed(wanted.clone())));
    };
    if resource.is_event() {
        return Ok(None);
    }
    cx.cache.watch(&resource);
    if !cx.cache.has_synced(&resource) {
        return Err(Error::controller(CountError::NotSynced(wanted.clone())));
    }
    Ok(Some(resource))
}
