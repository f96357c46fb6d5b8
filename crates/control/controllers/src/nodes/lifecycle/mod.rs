//! The node lifecycle controller. It marks a node that has fallen silent, gives each node the
//! taints for its conditions, and marks a silent node's pods as not Ready.
//!
//! A key in its queue is a node's. The empty key stands for the decision on which failed nodes get
//! the `NoExecute` taint, which takes all nodes into account.

mod health;
mod plan;
mod taints;
mod zones;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use plimsoll_api::escape;
use tokio::time::Instant;

use self::health::{NodeHealth, has_failed, ready_status};
use self::plan::{ClusterHealth, EvictionPlan};
use self::zones::ZoneName;
use crate::cache::resource::{LEASES, NODES, PODS};
use crate::cache::{Change, Key, Typed, Update};
use crate::engine::{Context, Event, concurrently};
use crate::error::{Result, ignore_not_found};
use crate::views::node::Node;
use crate::views::{ConditionStatus, PartialObject, view};

const LEASE_NAMESPACE: &str = "kube-node-lease";

/// What the controller remembers between reconciles.
#[derive(Default)]
struct Monitor {
    nodes: RefCell<HashMap<Rc<str>, NodeHealth>>,
    /// When a node of each zone last got the `NoExecute` taint.
    last_evictions: RefCell<HashMap<ZoneName, Instant>>,
}

pub fn start(cx: &Rc<Context>) {
    let monitor = Rc::new(Monitor::default());
    cx.on_change(LEASES, {
        let monitor = monitor.clone();
        move |_, change| {
            if change.new.is_some() && change.object.namespace() == LEASE_NAMESPACE {
                monitor.record_heartbeat(change.object.name());
            }
        }
    });
    cx.on_change(NODES, {
        let monitor = monitor.clone();
        move |cx, change| monitor.on_node_change(cx, change)
    });
    // A pod may be reported Ready just after its node was found to have failed.
    cx.on_change(PODS, {
        let monitor = monitor.clone();
        move |cx, change| {
            if let Some(pod) = change.new.map(|pod| pod.pod())
                && pod.is_ready
                && monitor.with_health(&pod.node_name, |health| health.failed_since.is_some())
            {
                cx.enqueue(Key::cluster_scoped(&pod.node_name));
            }
        }
    });
    cx.run_keys(async move |cx, key| match cx.cache.get(NODES, key) {
        Some(node) => monitor.reconcile_node(cx, &Typed::new(&node)?).await,
        None if key.name.is_empty() => monitor.reconcile_evictions(cx).await,
        None => Ok(()),
    });
}

async fn write_taints(cx: &Context, update: Option<Update<Node>>) -> Result {
    match update {
        Some(update) => ignore_not_found(cx.update_by_patch(&update, "").await),
        None => Ok(()),
    }
}

impl Monitor {
    /// For a node that is gone, this does nothing and returns the default.
    fn with_health<T: Default>(&self, node: &str, action: impl FnOnce(&mut NodeHealth) -> T) -> T {
        self.nodes
            .borrow_mut()
            .get_mut(node)
            .map(action)
            .unwrap_or_default()
    }

    fn record_heartbeat(&self, node: &str) {
        self.with_health(node, |health| health.last_heartbeat = Instant::now());
    }

    fn on_node_change(&self, cx: &Context, change: &Change) {
        let view = |node: Option<&Rc<_>>| node.and_then(|it| Typed::<Node>::new(it).ok());
        let absent = Node::default();
        let old = view(change.old);
        let new = view(change.new);
        let old = old.as_deref().unwrap_or(&absent);
        let new = new.as_deref().unwrap_or(&absent);
        let key = &change.object.key;
        cx.enqueue(key.clone());
        if ready_status(old) != ready_status(new)
            || taints::is_evicting(old) != taints::is_evicting(new)
            || change.alters(|node| node.labels.clone())
        {
            cx.enqueue_after(&Key::default(), plan::eviction_delay(&cx.args.nodes));
        }
        let mut nodes = self.nodes.borrow_mut();
        if change.new.is_none() {
            nodes.remove(&key.name);
            return;
        }
        let now = Instant::now();
        let health = nodes.entry(key.name.clone());
        let health = health.or_insert_with(|| NodeHealth::new(taints::is_evicting(new), now));
        health.observe(old, new, now);
    }

    fn grace_left(&self, cx: &Context, node: &Typed<Node>) -> Option<Duration> {
        let now = Instant::now();
        let heartbeat = self.with_health(node.object.name(), |it| Some(it.last_heartbeat));
        let connected_since = cx.cache.connectivity.connected_since(now);
        plan::grace_left(
            node,
            heartbeat.unwrap_or(now),
            connected_since,
            &cx.args.nodes,
            now,
        )
    }

    async fn reconcile_node(&self, cx: &Context, node: &Typed<Node>) -> Result {
        let name = node.object.name();
        if ready_status(node) != Some(ConditionStatus::Unknown) {
            match self.grace_left(cx, node) {
                Some(left) => cx.enqueue_after(&node.object.key, left),
                None => return self.mark_silent(cx, node).await,
            }
        }
        write_taints(cx, taints::plan(node, taints::is_evicting(node), cx.now())).await?;
        if !has_failed(node) {
            return Ok(());
        }
        let pods = cx.cache.pods_on_node(name);
        let edits = plan::plan_pods(node, pods, cx.now());
        concurrently(edits.iter().map(async |(pod, patch)| {
            cx.patch_unchanged(pod, patch).await?;
            cx.record(pod, Event::warning("NodeNotReady", "Node is not ready"));
            Ok(())
        }))
        .await
    }

    /// The silence may be our watch's, so the API server is asked for the node's Lease first.
    async fn mark_silent(&self, cx: &Context, node: &Typed<Node>) -> Result {
        let name = node.object.name();
        let live_version = live_lease_version(cx, name).await?;
        let cached = cx.cache.get(LEASES, &Key::new(LEASE_NAMESPACE, name));
        if live_version != cached.map(|lease| lease.resource_version) {
            self.record_heartbeat(name);
        }
        // The answer may have been long in coming.
        if let Some(left) = self.grace_left(cx, node) {
            cx.enqueue_after(&node.object.key, left);
        } else if let Some(update) = plan::plan_silent(node, cx.now()) {
            cx.update_by_patch(&update, "/status").await?;
            let message = format!("Node {name} status is now: NodeNotReady");
            cx.record(&node.object, Event::normal("NodeNotReady", message));
        }
        Ok(())
    }

    /// Gives failed nodes the `NoExecute` taint, as fast as their zones' rate limits allow.
    async fn reconcile_evictions(&self, cx: &Context) -> Result {
        let nodes = cx.cache.list(NODES);
        let cluster = ClusterHealth::of(nodes.iter().filter_map(|node| Typed::new(node).ok()));
        let mut result = Ok(());
        for node in &cluster.failed_nodes {
            let name = node.object.name();
            let zone = ZoneName::of(&node.object.labels);
            let last_in_zone = self.last_evictions.borrow().get(&zone).copied();
            let plan = self.with_health(name, |health| {
                let flags = &cx.args.nodes;
                plan::plan_eviction(node, health, &cluster, last_in_zone, flags, Instant::now())
            });
            match plan {
                EvictionPlan::Leave => continue,
                EvictionPlan::Wait(delay) => cx.enqueue_after(&Key::default(), delay),
                EvictionPlan::Evict | EvictionPlan::Spare => {}
            }
            let evicts = plan == EvictionPlan::Evict;
            let written = write_taints(cx, taints::plan(node, evicts, cx.now())).await;
            if evicts && written.is_ok() {
                self.last_evictions
                    .borrow_mut()
                    .insert(zone, Instant::now());
                self.with_health(name, |health| health.is_eviction_inherited = false);
            }
            // A node that can't be written holds up no other.
            result = result.and(written);
        }
        result
    }
}

/// The resource version of the node's Lease, as the API server has it now.
async fn live_lease_version(cx: &Context, node: &str) -> Result<Option<u64>> {
    let leases = LEASES.collection(LEASE_NAMESPACE);
    let path = format!("{leases}?fieldSelector=metadata.name%3D{}", escape(node));
    // The process's own identity may list Leases, and this controller's may not.
    let answer = cx.cache.client.get::<LeaseList>(&path).await;
    // A server that fails us fails the nodes' heartbeats too.
    if let Err(error) = &answer
        && error.code().is_none_or(|code| code >= 500 || code == 429)
    {
        cx.cache.connectivity.record_outage(Instant::now());
    }
    let lease = answer?.items.into_iter().next();
    Ok(lease.and_then(|lease| lease.metadata.resource_version.parse().ok()))
}

view! {
    struct LeaseList {
        items: Vec<PartialObject>,
    }
}
