//! The DaemonSet controller. It keeps one pod on each node that may run it.
//!
//! [`plan`] decides on the pods and the status. It has [`placement`] say which nodes are eligible,
//! and [`update`] which pods to replace.

mod placement;
mod plan;
#[cfg(test)]
mod tests;
mod update;

use std::cell::RefCell;
use std::rc::Rc;

use tokio::time::Instant;

use self::plan::{Inputs, Plan};
use super::backoff::FailedPodBackoff;
use super::history::{self, REVISION_LABEL};
use crate::cache::resource::{CONTROLLER_REVISIONS, DAEMON_SETS, NODES, PODS};
use crate::cache::{Object, Typed};
use crate::engine::Context;
use crate::error::Result;
use crate::pods::batching::ChangeBatcher;
use crate::pods::names::{self, PodNames};
use crate::pods::{control, ownership};
use crate::views::daemon_set::DaemonSet;

pub fn start(cx: &Rc<Context>) {
    let batcher = ChangeBatcher::watching(cx, DAEMON_SETS);
    batcher.watch_pods(cx, DAEMON_SETS);
    cx.enqueue_owner_on_change(CONTROLLER_REVISIONS, DAEMON_SETS);
    let for_nodes = batcher.clone();
    cx.on_change(NODES, move |cx, change| {
        if change.alters(|node| (node.labels.clone(), placement::taints(node))) {
            for set in cx.cache.list(DAEMON_SETS) {
                for_nodes.enqueue(cx, &set.key);
            }
        }
    });
    let backoff = RefCell::default();
    cx.run(DAEMON_SETS, async move |cx, set| {
        reconcile(cx, set, &backoff, &batcher).await
    });
}

async fn reconcile(
    cx: &Context,
    owner: &Rc<Object>,
    backoff: &RefCell<FailedPodBackoff>,
    batcher: &ChangeBatcher,
) -> Result {
    if owner.is_being_deleted() {
        return Ok(());
    }
    let set = &Typed::<DaemonSet>::new(owner)?;
    let annotations = &set.metadata.annotations;
    let history = history::sync(cx, owner, &set.spec.template, annotations, REVISION_LABEL).await?;
    let pods = ownership::claim(cx, owner, PODS).await?;
    let nodes = cx.cache.list(NODES);
    batcher.record_pod_count(cx, owner, pods.len().max(nodes.len()));
    let inputs = Inputs {
        set,
        history: &history,
        pods: &pods,
        nodes: &nodes,
    };
    let plan = plan::plan(&inputs, &mut backoff.borrow_mut(), cx.now(), Instant::now());

    if let Some(delay) = plan.requeue_after {
        cx.enqueue_after(&owner.key, delay);
    }
    if let Some(time) = plan.requeue_at {
        cx.enqueue_at(&owner.key, time);
    }
    let applied = sync_pods(cx, owner, &plan).await;
    // While pods are refused, the user may need an old revision to go back to.
    let expired = if applied.is_ok() {
        &plan.expired_revisions[..]
    } else {
        &[]
    };
    let trimmed = history::delete(cx, expired).await;
    let reported = cx.update_status(plan.status).await;
    reported.and(applied).and(trimmed)
}

/// Deletes pods, and creates others even if a deletion has failed.
async fn sync_pods(cx: &Context, owner: &Object, plan: &Plan<'_>) -> Result {
    let prefix = names::prefix(owner);
    let mut generator = PodNames::new(&cx.cache, owner);
    let names_and_nodes: Vec<_> = plan
        .create_on
        .iter()
        .map(|node| (generator.generate(&prefix, node), *node))
        .collect();
    let create = async |(name, node): &(String, &str)| {
        let mut pod = control::pod_from_template(owner, &plan.template, name);
        placement::pin_to_node(&mut pod.spec, node);
        control::create(cx, owner, &pod).await
    };
    let deleted = control::delete(cx, owner, &plan.delete).await;
    let created = control::slow_start(cx, owner, &plan.template, &names_and_nodes, create).await;
    deleted.and(created)
}
