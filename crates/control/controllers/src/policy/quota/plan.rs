//! A ResourceQuota's status, from the objects in its namespace.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use plimsoll_model::Quantity;

use super::amounts::{Amounts, quantity};
use super::object_usage::{self, claim_usage, resource_claim_usage, service_usage};
use super::pod_usage;
use super::scopes::{Scopes, attributes_classes};
use crate::cache::resource::{PERSISTENT_VOLUME_CLAIMS, PODS, RESOURCE_CLAIMS, SERVICES};
use crate::cache::{Object, Resource, Typed, Update};
use crate::views::persistent_volume_claim::PersistentVolumeClaim;
use crate::views::resource_quota::{ResourceQuota, ResourceQuotaSpec};
use crate::views::{Kind, StringMap, Time};

/// These are counted under their plain names too, without `count/`.
const PLAIN_COUNTS: [&str; 4] = [
    "configmaps",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
];

/// A resource of the API in any version, such as `deployments.apps`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupResource {
    pub plural: String,
    pub group: String,
}

impl GroupResource {
    pub fn of(resource: &Resource) -> Self {
        Self {
            plural: resource.plural.to_string(),
            group: resource.group().into(),
        }
    }

    /// The resource whose objects use what a quota calls `name`.
    fn using(name: &str) -> Option<Self> {
        if object_usage::is_used_by_claims(name) {
            Some(Self::of(PERSISTENT_VOLUME_CLAIMS))
        } else if object_usage::is_used_by_resource_claims(name) {
            Some(Self::of(RESOURCE_CLAIMS))
        } else if object_usage::is_used_by_services(name) {
            Some(Self::of(SERVICES))
        } else if pod_usage::is_used_by_pods(name) {
            Some(Self::of(PODS))
        } else {
            let plain = PLAIN_COUNTS.contains(&name).then_some(name);
            let counted = name.strip_prefix("count/").or(plain)?;
            let (plural, group) = counted.split_once('.').unwrap_or((counted, ""));
            Some(Self {
                plural: plural.into(),
                group: group.into(),
            })
        }
    }
}

impl fmt::Display for GroupResource {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group.as_str() {
            "" => out.write_str(&self.plural),
            group => write!(out, "{}.{group}", self.plural),
        }
    }
}

/// The names in a quota's `hard`, by the resource whose objects use them.
pub type NamesByResource = BTreeMap<GroupResource, Vec<String>>;

/// A name that nothing uses is left out.
pub fn names_by_resource(spec: &ResourceQuotaSpec) -> NamesByResource {
    let mut names = NamesByResource::new();
    for name in spec.hard.keys() {
        if let Some(resource) = GroupResource::using(name) {
            names.entry(resource).or_default().push(name.clone());
        }
    }
    names
}

/// Whether two versions of an object may count differently toward a quota.
pub fn usage_may_differ(old: &Object, new: &Object) -> bool {
    let resource = &new.resource;
    if resource.is(PODS) {
        let before = old.pod();
        let after = new.pod();
        before.phase.is_terminal() != after.phase.is_terminal()
            || pod_usage::counts_until(old) != pod_usage::counts_until(new)
            || before.spec != after.spec
            || before.container_resources != after.container_resources
            || before.is_resize_infeasible != after.is_resize_infeasible
    } else if resource.is(SERVICES) {
        service_usage(&view(old)) != service_usage(&view(new))
    } else if resource.is(PERSISTENT_VOLUME_CLAIMS) {
        let [before, after]: [PersistentVolumeClaim; 2] = [old, new].map(view);
        claim_usage(&before) != claim_usage(&after)
            || attributes_classes(&before) != attributes_classes(&after)
    } else {
        false
    }
}

/// An object that can't be read still counts as an object.
fn view<V: Kind + Default>(object: &Object) -> V {
    object.view().unwrap_or_default()
}

/// One resource's objects in the quota's namespace, and the quota's names that they use.
pub struct Counted<'a> {
    pub resource: Resource,
    pub names: &'a [String],
    pub objects: Vec<Rc<Object>>,
}

pub struct Plan {
    pub status: Option<Update<ResourceQuota>>,
    /// When the next deleted pod stops counting.
    pub recount_at: Option<Time>,
}

/// A name that is in none of `counted` keeps its last count.
pub fn plan(quota: &Typed<ResourceQuota>, counted: &[Counted], now: Time) -> Plan {
    let scopes = Scopes::of(&quota.spec);
    let status = quota.edit(|ResourceQuota { spec, status }| {
        status.hard = spec.hard.clone();
        status.used.retain(|name, _| spec.hard.contains_key(name));
        for counted in counted {
            let usage = usage(counted, &scopes, now);
            for name in counted.names {
                set_used(&mut status.used, name, usage.get(name));
            }
        }
    });
    let pods = counted
        .iter()
        .filter(|it| it.resource.is(PODS))
        .flat_map(|it| &it.objects);
    let ends = pods.filter_map(|pod| pod_usage::counts_until(pod));
    let next_end = ends.filter(|end| now <= *end).min();
    Plan {
        status,
        recount_at: next_end.map(|end| end.plus_seconds(1)),
    }
}

fn usage(
    Counted {
        resource, objects, ..
    }: &Counted,
    scopes: &Scopes,
    now: Time,
) -> Amounts {
    let objects = objects.iter().map(Rc::as_ref);
    if resource.is(PODS) {
        return pod_usage::total_usage(objects.filter(|pod| scopes.include_pod(pod.pod())), now);
    }
    if resource.is(PERSISTENT_VOLUME_CLAIMS) {
        let claims = objects
            .map(view)
            .filter(|claim| scopes.include_claim(claim));
        return claims.map(|claim| claim_usage(&claim)).sum();
    }
    if !scopes.is_empty() {
        return Amounts::default();
    }
    if resource.is(SERVICES) {
        return objects.map(|service| service_usage(&view(service))).sum();
    }
    let count = objects.len();
    let mut total = Amounts::default();
    if resource.is(RESOURCE_CLAIMS) {
        total = objects
            .map(|claim| resource_claim_usage(&view(claim)))
            .sum();
    }
    let name = GroupResource::of(resource).to_string();
    total.count(&name, count);
    total.count(&format!("count/{name}"), count);
    total
}

/// An equal amount stays as it is spelled. Otherwise each of the API server's admissions would call
/// for a write of ours.
fn set_used(used: &mut StringMap, name: &str, amount: Quantity) {
    if used.contains_key(name) && quantity(used, name) == amount {
        return;
    }
    let is_bytes =
        name.ends_with("memory") || name.ends_with("storage") || name.contains("hugepages-");
    // The API server shortens thousandths by powers of ten, so that 1024 pods don't become `1Ki`.
    let text = if is_bytes || amount.milli() == i64::MAX {
        amount.to_string()
    } else {
        format!("{}m", amount.milli())
    };
    used.insert(name.into(), text);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cache::resource::{DEPLOYMENTS, RESOURCE_QUOTAS};
    use crate::testing::{self, NOW};

    #[test]
    fn the_status_counts_what_could_be_listed_and_keeps_the_rest() {
        let pod = |metadata| testing::object(PODS, &json!({"metadata": metadata}));
        let deleted = json!({"deletionTimestamp": NOW, "deletionGracePeriodSeconds": 30});
        let pods = vec![pod(json!({})), pod(deleted)];
        let deployments = vec![testing::object(DEPLOYMENTS, &json!({"metadata": {}}))];
        let hard = json!({"pods": "9", "count/deployments.apps": "9", "secrets": "9"});
        let settled = json!({"pods": "2", "count/deployments.apps": "1", "secrets": "7"});
        // Each case: the scopes, what was used before, and what is written.
        for (scopes, before, expected) in [
            (json!([]), settled.clone(), None),
            (
                json!([]),
                json!({"pods": "5", "secrets": "7", "services": "1"}),
                Some(json!({"pods": "2000m", "count/deployments.apps": "1000m", "secrets": "7"})),
            ),
            (
                json!(["Terminating"]),
                settled,
                Some(json!({"pods": "0m", "count/deployments.apps": "0m", "secrets": "7"})),
            ),
        ] {
            let spec = json!({"hard": hard, "scopes": scopes});
            let quota =
                json!({"metadata": {}, "spec": spec, "status": {"hard": hard, "used": before}});
            let quota: Typed<ResourceQuota> = testing::typed(RESOURCE_QUOTAS, &quota);
            let names = names_by_resource(&quota.spec);
            let counted =
                [(PODS, &pods), (DEPLOYMENTS, &deployments)].map(|(resource, objects)| Counted {
                    resource: resource.clone(),
                    names: &names[&GroupResource::of(resource)],
                    objects: objects.clone(),
                });
            let plan = plan(&quota, &counted, NOW);
            assert_eq!(plan.status.map(|it| json!(it.wanted.status.used)), expected);
            assert_eq!(plan.recount_at, Some(NOW.plus_seconds(31)));
        }
    }
}
