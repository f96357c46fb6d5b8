//! The taint eviction controller: it deletes the pods that don't tolerate a `NoExecute` taint of
//! their node, or whose toleration has run out.

mod plan;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use k8s_openapi::api::core::v1::Taint;
use tokio::time::Instant;

use self::plan::{Countdown, Plan, Tolerated, plan, tolerated};
use crate::cache::resource::{NODES, PODS};
use crate::cache::{Change, Key, Object};
use crate::engine::{Context, Event};
use crate::error::Result;
use crate::views::node::NO_EXECUTE;
use crate::views::node_taints::NodeTaints;

/// What the controller remembers between reconciles.
#[derive(Default)]
struct Evictor {
    /// The `NoExecute` taints of each node that has any.
    taints: RefCell<HashMap<Rc<str>, Vec<Taint>>>,
    /// The countdown of each pod that tolerates those only for a time.
    countdowns: RefCell<HashMap<Key, Countdown>>,
}

pub fn start(cx: &Rc<Context>) {
    let evictor = Rc::new(Evictor::default());
    cx.on_change(NODES, {
        let evictor = evictor.clone();
        move |cx, change| evictor.on_node_change(cx, change)
    });
    cx.on_change(PODS, {
        let evictor = evictor.clone();
        move |cx, change| evictor.on_pod_change(cx, change)
    });
    cx.run(PODS, async move |cx, pod| evictor.reconcile(cx, pod).await);
}

impl Evictor {
    fn on_node_change(&self, cx: &Context, change: &Change) {
        let name = &change.object.key.name;
        let node = change.new.and_then(|node| node.view::<NodeTaints>().ok());
        let mut taints = node.map(|node| node.untimed()).unwrap_or_default();
        taints.retain(|taint| taint.effect == NO_EXECUTE);
        let mut known = self.taints.borrow_mut();
        if known.remove(name).unwrap_or_default() != taints {
            for pod in cx.cache.pods_on_node(name) {
                // The countdown ends at once, since the taint may be back before the pod is
                // reconciled.
                if tolerated(&pod, &taints) == Tolerated::ForEver {
                    self.countdowns.borrow_mut().remove(&pod.key);
                }
                cx.enqueue(pod.key.clone());
            }
        }
        if !taints.is_empty() {
            known.insert(name.clone(), taints);
        }
    }

    fn on_pod_change(&self, cx: &Context, change: &Change) {
        let pod = change.object;
        if change.new.is_none() {
            self.countdowns.borrow_mut().remove(&pod.key);
        }
        if self.taints.borrow().contains_key(&*pod.pod().node_name)
            && change.alters(|it| (it.pod().node_name.clone(), it.pod().spec.clone()))
        {
            cx.enqueue(pod.key.clone());
        }
    }

    /// Plans for the pod, keeps its countdown, and returns whether it is to be evicted now.
    fn is_due(&self, cx: &Context, pod: &Object) -> bool {
        let taints = self.taints.borrow();
        let taints = taints
            .get(&*pod.pod().node_name)
            .map_or(&[][..], Vec::as_slice);
        let mut countdowns = self.countdowns.borrow_mut();
        let countdown = countdowns.get(&pod.key).copied();
        let now = Instant::now();
        let connected_since = cx.cache.connectivity.connected_since(now);
        match plan(pod, taints, countdown, connected_since, now) {
            Plan::Keep => {
                countdowns.remove(&pod.key);
                false
            }
            Plan::Wait { countdown, left } => {
                countdowns.insert(pod.key.clone(), countdown);
                cx.enqueue_after(&pod.key, left);
                false
            }
            Plan::Evict => true,
        }
    }

    async fn reconcile(&self, cx: &Context, pod: &Object) -> Result {
        if !self.is_due(cx, pod) {
            return Ok(());
        }
        cx.patch(pod, &plan::disruption_patch(pod, cx.now()))
            .await?;
        // An outage that had only just begun shows in how long that answer took, so this plans
        // again. The disruption controller takes the condition off a pod that stays.
        if cx
            .cache
            .by_uid(pod.uid.as_str())
            .is_some_and(|pod| self.is_due(cx, &pod))
        {
            cx.delete(pod).await?;
            let message = format!("Marking for deletion Pod {}", pod.key);
            cx.record(pod, Event::normal("TaintManagerEviction", message));
        }
        Ok(())
    }
}
