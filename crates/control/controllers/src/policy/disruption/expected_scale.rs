//! Finds how many replicas the controllers of a budget's pods want. A percentage, and
//! `maxUnavailable`, are measured against that number.

use std::collections::HashMap;
use std::rc::Rc;

use crate::cache::resource::{DEPLOYMENTS, REPLICA_SETS, REPLICATION_CONTROLLERS, STATEFUL_SETS};
use crate::cache::{Cache, Key, Object, Resource};
use crate::engine::Context;
use crate::error::{Error, Result};
use crate::views::OwnerReference;
use crate::views::scalable::Scalable;
use crate::views::scale::Scale;

/// The kinds whose replicas are read from the cache. Any other is asked for its `scale`.
pub static SCALABLE_KINDS: [&Resource; 4] = [
    DEPLOYMENTS,
    REPLICA_SETS,
    REPLICATION_CONTROLLERS,
    STATEFUL_SETS,
];

#[derive(Debug, thiserror::Error)]
#[error("the {kind} {key} that controls some of the pods is gone")]
struct ControllerGone {
    kind: String,
    key: Key,
}

/// The sum of the replicas that the pods' controllers want.
pub async fn expected_scale(cx: &Context, budget: &Object, pods: &[Rc<Object>]) -> Result<i64> {
    let controllers: HashMap<_, _> = pods
        .iter()
        .filter_map(|pod| pod.controller())
        .map(|controller| (&controller.uid, controller))
        .collect();
    // The ReplicaSets of one Deployment all lead to it, and it must count only once.
    let mut replicas_by_uid = HashMap::new();
    for controller in controllers.into_values() {
        if let Some(workload) = cached_workload(&cx.cache, budget, controller) {
            let replicas = workload.view::<Scalable>()?.spec.replicas;
            replicas_by_uid.insert(workload.uid.to_string(), replicas);
        } else {
            let replicas = live_replicas(cx, budget, controller).await?;
            replicas_by_uid.insert(controller.uid.clone(), replicas);
        }
    }
    let sum = replicas_by_uid.into_values().fold(0, i64::saturating_add);
    Ok(sum.min(i32::MAX.into()))
}

/// The cached object that scales this controller's pods: the controller, or a ReplicaSet's
/// Deployment.
fn cached_workload(
    cache: &Cache,
    budget: &Object,
    controller: &OwnerReference,
) -> Option<Rc<Object>> {
    let get = |resource: &Resource, owner: &OwnerReference| {
        let found = cache.get(resource, &budget.key.with_name(&owner.name));
        found.filter(|found| found.uid.as_str() == owner.uid)
    };
    let mut kinds = SCALABLE_KINDS.iter();
    let workload = kinds.find_map(|resource| get(resource, controller))?;
    if workload.resource.is(REPLICA_SETS)
        && let Some(owner) = workload.controller()
        && let Some(deployment) = get(DEPLOYMENTS, owner)
    {
        return Some(deployment);
    }
    Some(workload)
}

async fn live_replicas(cx: &Context, budget: &Object, controller: &OwnerReference) -> Result<i64> {
    let kind = &controller.kind;
    let key = budget.key.with_name(&controller.name);
    let discovery = &cx.cache.discovery;
    let resource = discovery.preferred(&controller.api_version, kind).await?;
    let scale: Scale = cx.get(&format!("{}/scale", resource.path(&key))).await?;
    if scale.metadata.uid != controller.uid {
        let kind = kind.clone();
        return Err(Error::controller(ControllerGone { kind, key }));
    }
    Ok(scale.spec.replicas)
}
