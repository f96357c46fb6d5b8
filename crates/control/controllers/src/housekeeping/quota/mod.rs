//! Counts what each ResourceQuota's namespace uses. The API server adds to the count as it admits
//! objects, so this looks again only when something is freed: a cache that lacks the newest objects
//! would count too few.

mod amounts;
mod objects;
mod pods;
mod scopes;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use plimsoll_model::Quantity;

use self::amounts::{Amounts, quantity};
use self::scopes::Scopes;
use crate::engine::*;

/// Counted under these names too, without `count/`.
const PLAIN: [&str; 4] = [
    "configmaps",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
];

/// The plural and the group of the kind that uses each of a quota's names, with those names.
type Users = BTreeMap<(String, String), Vec<String>>;

pub fn start(cx: &Rc<Context>) {
    let users = Rc::new(RefCell::new(HashMap::<Key, Rc<Users>>::new()));
    let (kept, known) = (users.clone(), users.clone());
    cx.on(QUOTAS, move |cx, change| {
        if change.alters(|quota| quota.json()["spec"].take()) {
            let key = change.object.key.clone();
            cx.wake(key.clone());
            match change.new {
                Some(quota) => kept
                    .borrow_mut()
                    .insert(key, Rc::new(users_of(&quota.json()["spec"]["hard"]))),
                None => kept.borrow_mut().remove(&key),
            };
        }
    });
    [PODS, SERVICES, CLAIMS]
        .into_iter()
        .for_each(|resource| cx.read(resource));
    cx.on_any(move |cx, change| {
        let Object { resource, key, .. } = &**change.object;
        if change.old.is_none()
            || !cx.store.has_any_within(QUOTAS, &key.namespace)
            || !may_alter_usage(change)
        {
            return;
        }
        let (kind, mut quotas) = (
            (resource.plural.to_string(), resource.group().to_owned()),
            cx.store.within(QUOTAS, &key.namespace),
        );
        quotas.retain(|quota| {
            known
                .borrow()
                .get(&quota.key)
                .is_some_and(|users| users.contains_key(&kind))
        });
        cx.wake_all(quotas);
    });
    cx.reconcile(QUOTAS, async move |cx, quota| {
        let users = users.borrow().get(&quota.key).cloned().unwrap_or_default();
        reconcile(cx, quota, &users).await
    });
}

/// A name that nothing uses is left out.
fn users_of(hard: &Value) -> Users {
    let mut users = Users::new();
    for (name, _) in hard.entries() {
        let known = if objects::is_used_by_claims(name) {
            Some(CLAIMS)
        } else if objects::is_used_by_resource_claims(name) {
            Some(RESOURCE_CLAIMS)
        } else if objects::is_used_by_services(name) {
            Some(SERVICES)
        } else {
            pods::is_used_by_pods(name).then_some(PODS)
        };
        let counted = name
            .strip_prefix("count/")
            .or(PLAIN.contains(&name.as_str()).then_some(name.as_str()));
        let (plural, group) = match (known, counted) {
            (Some(resource), _) => (&*resource.plural, resource.group()),
            (None, Some(kind)) => kind.split_once('.').unwrap_or((kind, "")),
            (None, None) => continue,
        };
        users
            .entry((plural.into(), group.into()))
            .or_default()
            .push(name.clone());
    }
    users
}

fn may_alter_usage(change: &Change) -> bool {
    let resource = &change.object.resource;
    if resource.is(PODS) {
        change.alters(|object| {
            let pod = object.pod();
            let resources = (
                pod.shape.clone(),
                pod.in_force.clone(),
                pod.is_resize_infeasible,
            );
            (pod.phase.has_ended(), pods::counts_until(object), resources)
        })
    } else if resource.is(SERVICES) {
        change.alters(|service| objects::service_usage(&service.json()))
    } else if resource.is(CLAIMS) {
        change.alters(|claim| {
            let whole = claim.json();
            (
                objects::claim_usage(&whole),
                scopes::attributes_classes(&whole).map(String::from),
            )
        })
    } else {
        change.new.is_none()
    }
}

/// A name that can't be counted just now keeps its last count, and holds up no other.
async fn reconcile(cx: &Context, quota: &Object, users: &Users) -> Outcome {
    cx.wake_in(&quota.key, cx.args.resource_quota_sync_period);
    let (whole, mut problem) = (quota.json(), Ok(()));
    let (hard, scopes) = (&whole["spec"]["hard"], Scopes::of(&whole["spec"]));
    let before = whole["status"]["used"]
        .entries()
        .filter(|(name, _)| hard.get(name).is_some());
    let mut used: Value = before
        .map(|(name, amount)| (name.clone(), amount.clone()))
        .collect();
    for ((plural, group), names) in users {
        match watched(cx, plural, group).await {
            Ok(Some(resource)) => {
                let usage = usage(cx, quota, &scopes, &resource);
                names
                    .iter()
                    .for_each(|name| record(&mut used[name], name, usage.get(name)));
            }
            Ok(None) => {}
            Err(error) => problem = Err(error),
        }
    }
    let status = json!({"hard": hard, "used": used});
    cx.put_status(quota, whole, status).await.and(problem)
}

/// The kind, once the cache has all of it. `None` if it is never counted.
async fn watched(cx: &Context, plural: &str, group: &str) -> Result<Option<Resource>, Error> {
    let is_it = |resource: &&Resource| resource.plural == plural && resource.group() == group;
    let found = cx
        .store
        .find_kind(|kinds| {
            kinds
                .with(&["create", "list", "watch", "delete"])
                .find(is_it)
        })
        .await?;
    let name = || format!("{plural}.{group}").trim_end_matches('.').to_owned();
    let resource = found
        .ok_or_else(|| Error::Malformed(format!("the API server has no {} to count", name())))?;
    if resource.is_event() {
        return Ok(None);
    }
    cx.store.watch(&resource);
    match cx.store.is_listed(&resource) {
        true => Ok(Some(resource)),
        false => Err(Error::Malformed(format!("{} can't be listed yet", name()))),
    }
}

fn usage(cx: &Context, quota: &Object, scopes: &Scopes, resource: &Resource) -> Amounts {
    let (objects, mut total) = (
        cx.store.within(resource, &quota.key.namespace),
        Amounts::default(),
    );
    cx.rest(&quota.key, objects.len());
    let add_up = |total: &mut Amounts, usage_of: &dyn Fn(&Value) -> Option<Amounts>| {
        objects
            .iter()
            .filter_map(|object| usage_of(&object.json()))
            .for_each(|usage| total.add_all(&usage));
    };
    if resource.is(PODS) {
        let now = now();
        let next_overdue = objects
            .iter()
            .filter_map(|pod| pods::counts_until(pod))
            .filter(|end| now <= *end)
            .min();
        next_overdue.inspect(|end| cx.wake_at(&quota.key, end.saturating_add(1)));
        total = pods::total_usage(
            objects
                .iter()
                .map(Rc::as_ref)
                .filter(|pod| scopes.include_pod(pod.pod())),
            now,
        );
    } else if resource.is(CLAIMS) {
        add_up(&mut total, &|claim| {
            scopes
                .include_claim(claim)
                .then(|| objects::claim_usage(claim))
        });
    } else if resource.is(SERVICES) {
        add_up(&mut total, &|service| {
            scopes.is_empty().then(|| objects::service_usage(service))
        });
    } else if scopes.is_empty() {
        if resource.is(RESOURCE_CLAIMS) {
            add_up(&mut total, &|claim| {
                Some(objects::resource_claim_usage(claim))
            });
        }
        let name = format!("{}.{}", resource.plural, resource.group());
        let name = name.trim_end_matches('.');
        total.count(name, objects.len());
        total.count(&format!("count/{name}"), objects.len());
    }
    total
}

/// An equal amount stays as it is spelled, or each of the API server's admissions would call for a
/// write of ours.
fn record(field: &mut Value, name: &str, amount: Quantity) {
    if field.is_null() || quantity(field) != amount {
        let is_bytes = ["memory", "storage"].iter().any(|end| name.ends_with(end))
            || name.contains("hugepages-");
        // The API server shortens thousandths by powers of ten, so that 1024 pods don't become
        // `1Ki`.
        let thousandths =
            (!is_bytes && amount.milli() < i64::MAX).then(|| format!("{}m", amount.milli()));
        *field = json!(thousandths.unwrap_or_else(|| amount.to_string()));
    }
}
