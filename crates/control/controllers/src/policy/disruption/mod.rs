//! The disruption controller: it keeps each PodDisruptionBudget's status up to date. The API server
//! allows or refuses an eviction by that status.

mod expected_scale;
mod plan;
mod stale_condition;

use std::collections::HashSet;
use std::rc::Rc;

use self::expected_scale::{SCALABLE_KINDS, expected_scale};
use self::plan::{ExpectedPods, is_healthy};
use crate::cache::resource::{NODES, POD_DISRUPTION_BUDGETS, PODS, REPLICA_SETS};
use crate::cache::{Cache, Change, Object, Typed};
use crate::engine::Context;
use crate::error::Result;
use crate::pods::batching::ChangeBatcher;
use crate::views::node::Node;
use crate::views::pod_disruption_budget::PodDisruptionBudget;

pub fn start(cx: &Rc<Context>) {
    let batcher = ChangeBatcher::watching(cx, POD_DISRUPTION_BUDGETS);
    let shared = batcher.clone();
    cx.on_change(PODS, move |cx, change| {
        enqueue_budgets_of_pod(cx, change, &shared);
        stale_condition::enqueue_if_targeted(cx, change);
    });
    for resource in SCALABLE_KINDS {
        cx.on_change(resource, |cx, change| {
            if change.alters(|owner| (owner.generation, owner.owner_references.clone())) {
                cx.enqueue_all(budgets_of_owner(&cx.cache, change.object));
            }
        });
    }
    cx.on_change(NODES, |cx, change| {
        if change.alters(is_cordoned) {
            for pod in cx.cache.pods_on_node(change.object.name()) {
                cx.enqueue_selecting(POD_DISRUPTION_BUDGETS, &pod);
            }
        }
    });
    cx.run_keys(async move |cx, key| {
        if let Some(pod) = stale_condition::pod_of_queue_key(key) {
            return stale_condition::reconcile(cx, key, &pod).await;
        }
        match cx.cache.get(POD_DISRUPTION_BUDGETS, key) {
            Some(budget) if budget.unreadable().is_none() => reconcile(cx, &budget, &batcher).await,
            _ => Ok(()),
        }
    });
}

fn enqueue_budgets_of_pod(cx: &Context, change: &Change, batcher: &ChangeBatcher) {
    let is_relevant = change.alters(|pod| (pod.deletion_timestamp, pod.pod().is_ready))
        || change.alters(|pod| (pod.labels.clone(), pod.owner_references.clone()));
    if !is_relevant {
        return;
    }
    // The API server allows evictions by the status, so the loss of a healthy pod can't wait.
    let is_urgent = change.old.is_some_and(|pod| is_healthy(pod));
    let namespace = change.object.namespace();
    for budget in cx.cache.list_in(POD_DISRUPTION_BUDGETS, namespace) {
        if !change.versions().any(|pod| budget.selects(pod)) {
            continue;
        }
        if is_urgent {
            cx.enqueue(budget.key.clone());
        } else {
            batcher.enqueue(cx, &budget.key);
        }
    }
}

/// The budgets that select any pod of `owner`, or of its ReplicaSets.
fn budgets_of_owner(cache: &Cache, owner: &Object) -> Vec<Rc<Object>> {
    let mut budgets = cache.list_in(POD_DISRUPTION_BUDGETS, owner.namespace());
    if budgets.is_empty() {
        return budgets;
    }
    let mut pods = cache.dependents(&owner.uid);
    let of_replica_sets: Vec<_> = pods
        .iter()
        .filter(|dependent| dependent.resource.is(REPLICA_SETS))
        .flat_map(|set| cache.dependents(&set.uid))
        .collect();
    pods.extend(of_replica_sets);
    pods.retain(|dependent| dependent.resource.is(PODS));
    // Replicas have the same labels, so one of them stands for all.
    pods.dedup_by_key(|pod| pod.labels.clone());
    budgets.retain(|budget| pods.iter().any(|pod| budget.selects(pod)));
    budgets
}

async fn reconcile(cx: &Context, object: &Rc<Object>, batcher: &ChangeBatcher) -> Result {
    let budget = Typed::<PodDisruptionBudget>::new(object)?;
    let mut pods = cx.cache.list_in(PODS, object.namespace());
    batcher.record_pod_count(cx, object, pods.len());
    pods.retain(|pod| object.selects(pod));
    let expected = match plan::expected_pods(&budget.spec, &pods) {
        ExpectedPods::Known(count) => Ok(count),
        ExpectedPods::ScaleOfControllers => expected_scale(cx, object, &pods).await,
    };
    let plan = plan::plan(&budget, &pods, expected.as_ref().copied(), cx.now());

    for (about, event) in plan.events {
        cx.record(&about, event);
    }
    if let Some(time) = plan.requeue_at {
        cx.enqueue_at(&object.key, time);
    }
    if let Some(exhausted) = plan.exhausted
        && let Some(pod) = pod_on_cordoned_node(&cx.cache, &pods)
    {
        cx.record(object, exhausted.blocking_drain_event(pod));
    }
    cx.update_status(plan.status).await?;
    expected.map(drop)
}

/// The first active pod whose node is cordoned. Each node is parsed only once.
fn pod_on_cordoned_node<'a>(cache: &Cache, pods: &'a [Rc<Object>]) -> Option<&'a Rc<Object>> {
    let mut seen = HashSet::new();
    let mut one_on_each_node = pods
        .iter()
        .filter(|pod| pod.is_active() && seen.insert(&pod.pod().node_name));
    one_on_each_node.find(|pod| {
        let node = cache.get_cluster_scoped(NODES, &pod.pod().node_name);
        node.is_some_and(|node| is_cordoned(&node))
    })
}

fn is_cordoned(node: &Object) -> bool {
    node.view::<Node>()
        .is_ok_and(|node| node.spec.unschedulable)
}
