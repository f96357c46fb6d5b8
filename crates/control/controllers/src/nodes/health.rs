//! Nodes' health: their heartbeats, the taints for their conditions, and the readiness of a failed
//! node's pods.
//!
//! A key is a node's, or empty for the decision on whose pods to evict, which takes all nodes into
//! account.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use plimsoll_api::escape;
use plimsoll_model::Uid;
use tokio::time::Instant;

use super::conditions::{has_failed, is_evicting, ready, silent_status, wanted_taints};
use super::zones::{Zone, ZoneName, zone_of};
use crate::engine::*;

const LEASE_NAMESPACE: &str = "kube-node-lease";
/// Nodes that fail together are found to be silent up to a heartbeat apart, and the brakes must see
/// them all.
const GATHERING: Duration = Duration::from_secs(5);

/// What is known of a node beyond its object.
struct Health {
    /// When it last gave a sign of life, by our own clock.
    heard: Instant,
    /// Since when it has been known not to be Ready.
    failed_since: Option<Instant>,
    /// The pods that were marked unready since it said that it isn't Ready.
    marked: HashSet<Uid>,
    /// It was losing its pods before this term began, and the brakes have yet to agree to that.
    is_eviction_inherited: bool,
}

#[derive(Default)]
struct Monitor {
    nodes: RefCell<HashMap<Rc<str>, Health>>,
    /// When eviction last began in each zone.
    evicted: RefCell<HashMap<ZoneName, Instant>>,
}

pub fn start(cx: &Rc<Context>) {
    let monitor = Rc::new(Monitor::default());
    let (by_lease, by_node, by_pod) = (monitor.clone(), monitor.clone(), monitor.clone());
    cx.on(LEASES, move |_, change| {
        if let Some(lease) = change
            .new
            .filter(|lease| &*lease.key.namespace == LEASE_NAMESPACE)
        {
            by_lease.with(lease.name(), |health| health.heard = Instant::now());
        }
    });
    cx.on(NODES, move |cx, change| by_node.notice(cx, change));
    // A pod may be reported Ready just after its node was found to have failed.
    cx.on(PODS, move |cx, change| {
        let pod = change.object.pod();
        if change.new.is_some()
            && pod.is_ready
            && by_pod.with(&pod.node, |health| health.failed_since.is_some())
        {
            cx.wake(Key::new("", &pod.node));
        }
    });
    cx.run(async move |cx, key| match cx.store.get(NODES, key) {
        Some(node) => monitor.check(cx, &node).await,
        None if key.name.is_empty() => monitor.evict(cx).await,
        None => Ok(()),
    });
}

fn gathering(cx: &Context) -> Duration {
    GATHERING.min(cx.args.nodes.node_monitor_grace_period / 4)
}

async fn taint(cx: &Context, node: &Object, whole: &Value, evicts: bool) -> Outcome {
    let taints = wanted_taints(whole, evicts, now());
    if taints == whole["spec"]["taints"].items() {
        return Ok(());
    }
    ignore(
        404,
        cx.patch(node, "", json!({"spec": {"taints": taints}}))
            .await,
    )
}

impl Monitor {
    /// For a node that is gone, it does nothing and returns the default.
    fn with<T: Default>(&self, node: &str, action: impl FnOnce(&mut Health) -> T) -> T {
        self.nodes
            .borrow_mut()
            .get_mut(node)
            .map(action)
            .unwrap_or_default()
    }

    fn notice(&self, cx: &Context, change: &Change) {
        let [old, new] =
            [change.old, change.new].map(|node| node.map(|node| node.json()).unwrap_or_default());
        let (key, mut nodes) = (&change.object.key, self.nodes.borrow_mut());
        let has_turned = ready(&old)["status"] != ready(&new)["status"];
        cx.wake(key.clone());
        if has_turned
            || is_evicting(&old) != is_evicting(&new)
            || change.alters(|node| node.labels.clone())
        {
            cx.wake_in(&Key::default(), gathering(cx));
        }
        if change.new.is_none() {
            nodes.remove(&key.name);
            return;
        }
        let health = nodes.entry(key.name.clone()).or_insert_with(|| Health {
            heard: Instant::now(),
            failed_since: None,
            marked: HashSet::new(),
            is_eviction_inherited: is_evicting(&new),
        });
        health.failed_since =
            has_failed(&new).then(|| health.failed_since.unwrap_or_else(Instant::now));
        health.is_eviction_inherited &= is_evicting(&new);
        if ready(&old)["lastHeartbeatTime"] != ready(&new)["lastHeartbeatTime"] {
            health.heard = Instant::now();
        }
        if has_turned {
            health.marked = HashSet::new();
        }
    }

    /// `None` once the node has been silent for too long. Silence counts only while it could have
    /// been heard.
    fn grace_left(&self, cx: &Context, node: &Object, whole: &Value) -> Option<Duration> {
        let (flags, now) = (&cx.args.nodes, Instant::now());
        let grace = if ready(whole).is_null() {
            flags.node_startup_grace_period
        } else {
            flags.node_monitor_grace_period
        };
        let heard = self
            .with(node.name(), |health| Some(health.heard))
            .unwrap_or(now);
        grace.checked_sub(now.duration_since(heard.max(cx.store.contact.since(now))))
    }

    async fn check(&self, cx: &Context, node: &Object) -> Outcome {
        let whole = node.json();
        if ready(&whole)["status"] != "Unknown" {
            match self.grace_left(cx, node, &whole) {
                Some(left) => cx.wake_in(&node.key, left),
                None => return self.mark_silent(cx, node, &whole).await,
            }
        }
        taint(cx, node, &whole, is_evicting(&whole)).await?;
        if !has_failed(&whole) {
            return Ok(());
        }
        // An agent that still reports may know better, and then has the last word.
        let is_marked =
            |pod: &Object| self.with(node.name(), |health| health.marked.contains(&pod.uid));
        let mut pods = cx.store.on_node(node.name());
        pods.retain(|pod| pod.pod().is_ready && !is_marked(pod));
        all(pods.iter().map(async |pod| {
            let condition =
                json!({"type": "Ready", "status": "False", "lastTransitionTime": stamp(now())});
            let metadata = json!({"resourceVersion": pod.version.to_string()});
            cx.amend(
                pod,
                "/status",
                json!({"metadata": metadata, "status": {"conditions": [condition]}}),
            )
            .await?;
            if ready(&whole)["status"] == "False" {
                self.with(node.name(), |health| health.marked.insert(pod.uid.clone()));
            }
            cx.warn(pod, "NodeNotReady", "Node is not ready".into());
            Ok(())
        }))
        .await
    }

    /// The silence may be our watch's, so the API server is asked for the node's Lease first.
    async fn mark_silent(&self, cx: &Context, node: &Object, whole: &Value) -> Outcome {
        // A server that fails us fails the nodes' heartbeats too.
        let note_outage = |error: &Error| {
            if error.code().is_none_or(|code| code >= 500 || code == 429) {
                cx.store.contact.note_outage(Instant::now());
            }
        };
        let leases = LEASES.collection(LEASE_NAMESPACE);
        let path = format!(
            "{leases}?fieldSelector=metadata.name%3D{}",
            escape(node.name())
        );
        let live = cx.store.look_up(&path).await.inspect_err(note_outage)?;
        let live_version = live["items"][0]["metadata"]["resourceVersion"]
            .text()
            .parse()
            .ok();
        let cached = cx
            .store
            .get(LEASES, &Key::new(LEASE_NAMESPACE, node.name()));
        if live_version != cached.map(|lease| lease.version) {
            self.with(node.name(), |health| health.heard = Instant::now());
        }
        // The answer may have been long in coming.
        if let Some(left) = self.grace_left(cx, node, whole) {
            cx.wake_in(&node.key, left);
            return Ok(());
        }
        cx.patch(node, "/status", json!({"status": silent_status(whole)}))
            .await?;
        cx.note(
            node,
            "NodeNotReady",
            format!("Node {} status is now: NodeNotReady", node.name()),
        );
        Ok(())
    }

    /// Lets failed nodes lose their pods, the longest failed first, as fast as their zones' brakes
    /// allow.
    async fn evict(&self, cx: &Context) -> Outcome {
        let (mut zones, mut failed) = (HashMap::<ZoneName, Zone>::new(), Vec::new());
        for node in cx.store.all(NODES) {
            let whole = node.json();
            if !node
                .labels
                .contains_key("node.kubernetes.io/exclude-disruption")
            {
                zones
                    .entry(zone_of(&node.labels))
                    .or_default()
                    .count(whole["status"].is("Ready"));
            }
            failed.extend(
                has_failed(&whole).then(|| (ready(&whole)["lastTransitionTime"].time(), node)),
            );
        }
        let is_all_down = !zones.is_empty() && zones.values().all(|zone| zone.is_down());
        failed.sort_by_key(|(since, _)| *since);
        let mut outcome = Ok(());
        for (_, node) in failed {
            let (whole, zone) = (node.json(), zone_of(&node.labels));
            let is_inherited = self.with(node.name(), |health| health.is_eviction_inherited);
            if is_evicting(&whole) && !is_inherited && !is_all_down {
                continue;
            }
            let pause = zones
                .get(&zone)
                .copied()
                .unwrap_or_default()
                .pause(&cx.args.nodes)
                .filter(|_| !is_all_down);
            let left = pause.and_then(|pause| {
                let for_zone = self
                    .evicted
                    .borrow()
                    .get(&zone)
                    .and_then(|last| pause.checked_sub(last.elapsed()));
                let failed_since = self
                    .with(node.name(), |health| health.failed_since)
                    .filter(|_| !is_inherited);
                for_zone
                    .max(failed_since.and_then(|since| gathering(cx).checked_sub(since.elapsed())))
            });
            left.inspect(|left| cx.wake_in(&Key::default(), *left));
            let evicts = pause.is_some() && left.is_none();
            let tainted = taint(cx, &node, &whole, evicts).await;
            if evicts && tainted.is_ok() {
                self.evicted.borrow_mut().insert(zone, Instant::now());
                self.with(node.name(), |health| health.is_eviction_inherited = false);
            }
            // A node that can't be written holds up no other.
            outcome = outcome.and(tainted);
        }
        outcome
    }
}
