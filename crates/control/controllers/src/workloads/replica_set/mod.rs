//! The ReplicaSet and ReplicationController controllers, which keep a number of equal pods.

mod plan;
mod status_writer;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use tokio::time::Instant;

use self::plan::{Failure, Inputs, Plan, Topology};
use self::status_writer::StatusWriter;
use super::backoff::FailedPodBackoff;
use crate::cache::resource::{NODES, PODS, REPLICA_SETS, REPLICATION_CONTROLLERS};
use crate::cache::{Cache, Object, Resource, Typed};
use crate::engine::Context;
use crate::error::{Error, Result};
use crate::pods::batching::ChangeBatcher;
use crate::pods::names::{self, PodNames};
use crate::pods::{control, ownership};
use crate::views::replica_set::ReplicaSet;

pub fn start(cx: &Rc<Context>) {
    start_for(cx, REPLICA_SETS);
}

pub fn start_replication_controllers(cx: &Rc<Context>) {
    start_for(cx, REPLICATION_CONTROLLERS);
}

fn start_for(cx: &Rc<Context>, resource: &'static Resource) {
    let batcher = ChangeBatcher::watching(cx, resource);
    batcher.watch_pods(cx, resource);
    cx.watch(NODES);
    let backoff = RefCell::default();
    let writer = StatusWriter::default();
    cx.run(resource, async move |cx, set| {
        reconcile(cx, &Typed::new(set)?, &backoff, &batcher, &writer).await
    });
}

async fn reconcile(
    cx: &Context,
    set: &Typed<ReplicaSet>,
    backoff: &RefCell<FailedPodBackoff>,
    batcher: &ChangeBatcher,
    writer: &StatusWriter,
) -> Result {
    let owner = &*set.object;
    let belongs = |pod: &Object| plan::belongs_to(owner, pod);
    let pods = ownership::claim_matching(cx, owner, PODS, &belongs).await?;
    batcher.record_pod_count(cx, owner, pods.len());
    let topology = if plan::surplus(set, &pods) > 0 {
        topology(&cx.cache, owner, &pods)
    } else {
        Topology::default()
    };
    let inputs = Inputs {
        set,
        pods: &pods,
        topology: &topology,
    };
    let plan = plan::plan(&inputs, &mut backoff.borrow_mut(), cx.now(), Instant::now());

    let (failure, result) = match apply(cx, set, &plan).await {
        Ok(()) => (plan.failure, Ok(())),
        // Writing the status would change the set's version, and so the names of the next pods.
        Err((_, error)) if control::is_uncertain(&error) => return Err(error),
        Err((reason, error)) => (Some(Failure::of_request(reason, &error)), Err(error)),
    };

    let pods = ownership::controlled(&cx.cache, owner, PODS);
    let status = plan::status(
        set,
        &pods,
        failure,
        writer.server_keeps_terminating(),
        cx.now(),
    );
    if let Some(time) = status.requeue_at {
        cx.enqueue_at(&owner.key, time);
    }
    writer.write(cx, status.update).await?;
    result
}

fn topology(cache: &Cache, set: &Object, pods: &[Rc<Object>]) -> Topology {
    let mut related_pods = Vec::new();
    if let Some(deployment) = set.controller() {
        for other in cache.dependents(&deployment.uid.as_str().into()) {
            if other.uid != set.uid {
                related_pods.extend(ownership::controlled(cache, &other, PODS));
            }
        }
    }
    let nodes: HashMap<_, _> = pods
        .iter()
        .filter_map(|pod| cache.get_cluster_scoped(NODES, &pod.pod().node_name))
        .map(|node| (node.key.name.clone(), node))
        .collect();
    Topology {
        related_pods,
        nodes,
    }
}

/// An error comes with the reason for the `ReplicaFailure` condition.
async fn apply(
    cx: &Context,
    set: &Typed<ReplicaSet>,
    plan: &Plan,
) -> Result<(), (&'static str, Error)> {
    let owner = &*set.object;
    let deleted = control::delete(cx, owner, &plan.delete).await;
    deleted.map_err(|error| ("FailedDelete", error))?;
    if let Some(time) = plan.requeue_at {
        cx.enqueue_at(&owner.key, time);
    }
    if let Some(delay) = plan.requeue_after {
        cx.enqueue_after(&owner.key, delay);
    }

    let prefix = names::prefix(owner);
    let mut generator = PodNames::new(&cx.cache, owner);
    let names: Vec<_> = (0..plan.create)
        .map(|_| generator.generate(&prefix, ""))
        .collect();
    let template = &set.spec.template;
    let create = async |name: &String| {
        let pod = control::pod_from_template(owner, template, name);
        control::create(cx, owner, &pod).await
    };
    let created = control::slow_start(cx, owner, template, &names, create).await;
    created.map_err(|error| ("FailedCreate", error))
}
