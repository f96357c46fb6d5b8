//! The pod garbage collector. It removes the pods that no node agent will: those of a node that is
//! gone or out of service, deleted ones without a node, and the oldest terminated ones.
//!
//! A key in its queue is a pod's, a node's, or empty for the count of terminated pods.

mod plan;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use self::plan::{NodePlan, NodeState, Removal, is_out_of_service};
use crate::cache::resource::{NODES, PODS};
use crate::cache::{Change, Key};
use crate::engine::{Context, DeleteOptions, concurrently};
use crate::error::Result;

/// How long after a pod has terminated the terminated pods are counted.
const COUNT_DELAY: Duration = Duration::from_secs(20);

/// Since when each node that still has pods has been missing from the cache.
type MissingNodes = RefCell<HashMap<Key, Instant>>;

pub fn start(cx: &Rc<Context>) {
    cx.on_change(PODS, on_pod_change);
    cx.on_change(NODES, |cx, change| {
        if change.alters(is_out_of_service) {
            cx.enqueue(change.object.key.clone());
        }
    });
    let missing = MissingNodes::default();
    cx.run_keys(async move |cx, key| match (&*key.namespace, &*key.name) {
        ("", "") => {
            let threshold = cx.args.terminated_pod_gc_threshold;
            remove(cx, plan::plan_terminated(cx.cache.list(PODS), threshold)).await
        }
        ("", _) => reconcile_node(cx, key, &missing).await,
        _ => {
            let pod = cx.cache.get(PODS, key);
            remove(cx, pod.and_then(|pod| plan::plan_unscheduled(&pod))).await
        }
    });
}

fn on_pod_change(cx: &Context, change: &Change) {
    let Some(pod) = change.new else { return };
    if pod.pod().phase.is_terminal() && cx.args.terminated_pod_gc_threshold > 0 {
        cx.enqueue_after(&Key::default(), COUNT_DELAY);
    }
    let node_name = &pod.pod().node_name;
    if plan::is_deleted_unscheduled(pod) {
        cx.enqueue(pod.key.clone());
    } else if !node_name.is_empty() {
        let node = cx.cache.get_cluster_scoped(NODES, node_name);
        if node.is_none_or(|node| pod.is_being_deleted() && is_out_of_service(&node)) {
            cx.enqueue(Key::cluster_scoped(node_name));
        }
    }
}

async fn reconcile_node(cx: &Context, key: &Key, missing: &MissingNodes) -> Result {
    let pods = cx.cache.pods_on_node(&key.name);
    let node = cx.cache.get(NODES, key);
    let now = Instant::now();
    let state = match node {
        None if !pods.is_empty() => NodeState::Missing {
            since: *missing.borrow_mut().entry(key.clone()).or_insert(now),
        },
        node => {
            missing.borrow_mut().remove(key);
            match node {
                Some(node) if is_out_of_service(&node) => NodeState::OutOfService,
                _ => NodeState::InService,
            }
        }
    };
    match plan::plan_node(state, &pods, cx.now(), now) {
        NodePlan::Remove(removals) => remove(cx, removals).await?,
        NodePlan::Wait(delay) => cx.enqueue_after(key, delay),
        NodePlan::RemoveIfNodeIsGone(removals) => {
            if cx.live_metadata(NODES, key).await?.is_none() {
                remove(cx, removals).await?;
                // The next reconcile finds no pods, and forgets the node.
                cx.enqueue_after(key, plan::QUARANTINE);
            }
        }
    }
    Ok(())
}

async fn remove(cx: &Context, removals: impl IntoIterator<Item = Removal>) -> Result {
    let at_once = DeleteOptions {
        grace_period_seconds: Some(0),
        ..DeleteOptions::default()
    };
    concurrently(removals.into_iter().map(async |removal| {
        if let Some(patch) = &removal.mark_failed {
            cx.patch(&removal.pod, patch).await?;
        }
        cx.delete_with(&removal.pod, at_once).await
    }))
    .await
}
