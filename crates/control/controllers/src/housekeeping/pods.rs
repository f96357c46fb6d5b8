//! Removes the pods that no node agent will: those of a node that is gone or out of service, and
//! old ended ones.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::engine::*;
use crate::nodes::taints;

/// A node that comes back within this time, as one that registers anew does, keeps its pods.
const QUARANTINE: Duration = Duration::from_secs(40);
const COUNTING_PAUSE: Duration = Duration::from_secs(20);

/// A key is a pod's, a node's, or empty for the count of ended pods.
pub fn start(cx: &Rc<Context>) {
    cx.on(PODS, |cx, change| {
        let Some(object) = change.new else { return };
        let pod = object.pod();
        if pod.phase.has_ended() && cx.args.terminated_pod_gc_threshold > 0 {
            cx.wake_in(&Key::default(), COUNTING_PAUSE);
        }
        if is_deleted_without_a_node(object) {
            cx.wake(object.key.clone());
        } else if !pod.node.is_empty()
            && cx
                .store
                .named(NODES, &pod.node)
                .is_none_or(|it| object.deleted.is_some() && is_out_of_service(&it))
        {
            cx.wake(Key::new("", &pod.node));
        }
    });
    cx.on(NODES, |cx, change| {
        if change.alters(is_out_of_service) {
            cx.wake(change.object.key.clone());
        }
    });
    let missing = RefCell::default();
    cx.run(async move |cx, key| match (&*key.namespace, &*key.name) {
        ("", "") => trim_ended(cx).await,
        ("", _) => clear_node(cx, key, &missing).await,
        _ => match cx
            .store
            .get(PODS, key)
            .filter(|pod| is_deleted_without_a_node(pod))
        {
            Some(pod) => remove(cx, &pod, None).await,
            None => Ok(()),
        },
    });
}

fn is_deleted_without_a_node(pod: &Object) -> bool {
    pod.deleted.is_some() && pod.unreadable().is_none() && pod.pod().node.is_empty()
}

fn is_out_of_service(node: &Object) -> bool {
    taints(node)
        .iter()
        .any(|taint| taint.key == "node.kubernetes.io/out-of-service")
        && !node.json()["status"].is("Ready")
}

async fn clear_node(cx: &Context, key: &Key, missing: &RefCell<HashMap<Key, Instant>>) -> Outcome {
    let (mut pods, node) = (cx.store.on_node(&key.name), cx.store.get(NODES, key));
    if node.is_some() || pods.is_empty() {
        missing.borrow_mut().remove(key);
        pods.retain(|pod| {
            pod.deleted.is_some() && node.as_ref().is_some_and(|node| is_out_of_service(node))
        });
        return all(pods.iter().map(|pod| remove(cx, pod, None))).await;
    }
    let waited = missing
        .borrow_mut()
        .entry(key.clone())
        .or_insert_with(Instant::now)
        .elapsed();
    if let Some(left) = QUARANTINE.checked_sub(waited) {
        cx.wake_in(key, left);
    } else if cx.live(NODES, key).await?.is_none() {
        all(pods
            .iter()
            .map(|pod| remove(cx, pod, Some("PodGC: node no longer exists"))))
        .await?;
        cx.wake_in(key, QUARANTINE);
    }
    Ok(())
}

/// Evicted pods go first, and then the oldest.
async fn trim_ended(cx: &Context) -> Outcome {
    let mut ended: Vec<_> = cx
        .store
        .all(PODS)
        .into_iter()
        .filter(|it| it.pod().phase.has_ended() && it.deleted.is_none())
        .collect();
    let excess = ended
        .len()
        .saturating_sub(cx.args.terminated_pod_gc_threshold as usize);
    if excess > 0 {
        ended.sort_by_cached_key(|pod| {
            (
                pod.pod().ending()["reason"] != "Evicted",
                pod.created,
                pod.key.name.clone(),
            )
        });
    }
    all(ended.iter().take(excess).map(|pod| remove(cx, pod, None))).await
}

/// It is marked as failed first, so that a Job can count it.
async fn remove(cx: &Context, pod: &Object, why: Option<&str>) -> Outcome {
    if !pod.pod().phase.has_ended() {
        let mut status = json!({"phase": "Failed", "observedGeneration": pod.generation});
        if let Some(why) = why {
            set_condition(
                &mut status,
                "DisruptionTarget",
                "True",
                "DeletionByPodGC",
                why,
            )["observedGeneration"] = json!(pod.generation);
        }
        cx.amend(pod, "/status", json!({"status": status})).await?;
    }
    cx.delete_with(pod, json!({"gracePeriodSeconds": 0})).await
}
