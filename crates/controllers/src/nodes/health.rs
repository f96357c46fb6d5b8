//! Nodes' health: their heartbeats, the taints for their conditions, and the readiness of a failed node's pods.
//!
//! A key is a node's, or empty for the decision on whose pods to evict, which takes all nodes into account.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use plimsoll_api::escape;
use plimsoll_model::Uid;
use tokio::time::Instant;

use super::zones::Zone;
use crate::engine::*;

const LEASE_NAMESPACE: &str = "kube-node-lease";
const PREFIX: &str = "node.kubernetes.io/";
/// The taint that a node has while a condition has this state.
const TAINTS: [(&str, &str, &str); 6] = [
    ("not-ready", "Ready", "False"),
    ("unreachable", "Ready", "Unknown"),
    ("memory-pressure", "MemoryPressure", "True"),
    ("disk-pressure", "DiskPressure", "True"),
    ("pid-pressure", "PIDPressure", "True"),
    ("network-unavailable", "NetworkUnavailable", "True"),
];
/// Nodes that fail together are found to be silent up to a heartbeat apart, and the brakes must see them all.
const GATHERING: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Monitor {
    /// When each node last gave a sign of life, by our own clock.
    heard: RefCell<HashMap<Rc<str>, Instant>>,
    /// The pods that were marked unready on each node that says it isn't Ready.
    marked: RefCell<HashMap<Rc<str>, HashSet<Uid>>>,
    /// When eviction last began in each zone.
    evicted: RefCell<HashMap<String, Instant>>,
}

pub fn start(cx: &Rc<Context>) {
    let monitor = Rc::new(Monitor::default());
    let (by_lease, by_status) = (monitor.clone(), monitor.clone());
    cx.on(LEASES, move |_, change| {
        if let Some(lease) = change.new.filter(|lease| &*lease.key.namespace == LEASE_NAMESPACE) {
            by_lease.heard.borrow_mut().entry(lease.key.name.clone()).and_modify(|at| *at = Instant::now());
        }
    });
    cx.on(NODES, move |cx, change| {
        let (name, mut heard) = (&change.object.key.name, by_status.heard.borrow_mut());
        if change.new.is_none() {
            heard.remove(name);
        } else if change.alters(|node| ready(&node.json())["lastHeartbeatTime"].clone()) {
            heard.insert(name.clone(), Instant::now());
        }
        if change.alters(|node| (ready(&node.json())["status"].clone(), node.labels.clone())) {
            by_status.marked.borrow_mut().remove(name);
            cx.wake_in(&Key::default(), GATHERING.min(cx.args.nodes.node_monitor_grace_period / 4));
        }
        cx.wake(change.object.key.clone());
    });
    // A pod may be reported Ready just after its node was found to have failed.
    cx.on(PODS, |cx, change| {
        let node = change.new.filter(|pod| pod.pod().is_ready).and_then(|pod| cx.store.named(NODES, &pod.pod().node));
        node.filter(|node| !super::taints(node).is_empty() && has_failed(&node.json()))
            .inspect(|node| cx.wake(node.key.clone()));
    });
    cx.run(async move |cx, key| match cx.store.get(NODES, key) {
        Some(node) => monitor.check(cx, &node).await,
        None if key.name.is_empty() => monitor.evict(cx).await,
        None => Ok(()),
    });
}

fn ready(node: &Value) -> &Value {
    node["status"].condition("Ready")
}

fn has_failed(node: &Value) -> bool {
    ["False", "Unknown"].contains(&ready(node)["status"].text())
}

fn is_evicting(taint: &Value) -> bool {
    taint["effect"] == "NoExecute"
        && ["not-ready", "unreachable"].contains(&taint["key"].text().strip_prefix(PREFIX).unwrap_or_default())
}

/// Gives the node the taints that its conditions call for. `evicts` is whether a failed one is to lose its pods.
async fn taint(cx: &Context, node: &Object, whole: &Value, evicts: bool) -> Outcome {
    let states = TAINTS.map(|(name, kind, state)| (name, whole["status"].condition(kind)["status"] == state));
    // A node that has never reported keeps the taint that it was created with.
    let managed = states
        .into_iter()
        .skip(usize::from(ready(whole).is_null()))
        .chain([("unschedulable", whole["spec"]["unschedulable"] == true)]);
    let evicting = states.into_iter().take(2).map(|(name, holds)| (name, "NoExecute", holds && evicts));
    let (before, mut taints) = (whole["spec"]["taints"].items(), whole["spec"]["taints"].items().to_vec());
    for (name, effect, holds) in managed.map(|(name, holds)| (name, "NoSchedule", holds)).chain(evicting) {
        let is_it = |taint: &Value| taint["effect"] == effect && taint["key"].text().strip_prefix(PREFIX) == Some(name);
        if !holds {
            taints.retain(|taint| !is_it(taint));
        } else if !taints.iter().any(is_it) {
            // Going from one kind of failure to the other doesn't give the pods more time.
            let since =
                before.iter().find(|it| effect == "NoExecute" && is_evicting(it)).and_then(|it| it["timeAdded"].time());
            taints.push(json!({"key": format!("{PREFIX}{name}"), "effect": effect, "timeAdded": stamp(since.unwrap_or_else(now))}));
        }
    }
    if taints == before { Ok(()) } else { ignore(404, cx.patch(node, "", json!({"spec": {"taints": taints}})).await) }
}

impl Monitor {
    async fn check(&self, cx: &Context, node: &Object) -> Outcome {
        let (whole, flags) = (node.json(), &cx.args.nodes);
        if ready(&whole)["status"] != "Unknown" {
            let grace =
                if ready(&whole).is_null() { flags.node_startup_grace_period } else { flags.node_monitor_grace_period };
            let silence = self.heard.borrow().get(&node.key.name).map_or(Duration::ZERO, Instant::elapsed);
            match grace.checked_sub(silence) {
                Some(left) => cx.wake_in(&node.key, left),
                None => return self.confirm_silence(cx, node, &whole).await,
            }
        }
        taint(cx, node, &whole, whole["spec"]["taints"].items().iter().any(is_evicting)).await?;
        if !has_failed(&whole) {
            return Ok(());
        }
        // An agent that still reports may know better, and then has the last word.
        let is_marked =
            |pod: &Object| self.marked.borrow().get(&node.key.name).is_some_and(|pods| pods.contains(&pod.uid));
        let pods: Vec<_> =
            cx.store.on_node(node.name()).into_iter().filter(|it| it.pod().is_ready && !is_marked(it)).collect();
        all(pods.iter().map(async |pod| {
            let condition = json!({"type": "Ready", "status": "False", "lastTransitionTime": stamp(now())});
            let patch = json!({"metadata": {"resourceVersion": pod.version.to_string()}, "status": {"conditions": [condition]}});
            cx.amend(pod, "/status", patch).await?;
            if ready(&whole)["status"] == "False" {
                self.marked.borrow_mut().entry(node.key.name.clone()).or_default().insert(pod.uid.clone());
            }
            cx.warn(pod, "NodeNotReady", "Node is not ready".into());
            Ok(())
        }))
        .await
    }

    /// The silence may be our watch's, or the API server's, so the server is asked first.
    async fn confirm_silence(&self, cx: &Context, node: &Object, whole: &Value) -> Outcome {
        let path =
            format!("{}?fieldSelector=metadata.name%3D{}", LEASES.collection(LEASE_NAMESPACE), escape(node.name()));
        let (live, cached) =
            (cx.store.look_up(&path).await, cx.store.get(LEASES, &Key::new(LEASE_NAMESPACE, node.name())));
        let version = |list: &Value| list["items"][0]["metadata"]["resourceVersion"].text().parse().ok();
        if live.as_ref().map(version).ok() != Some(cached.map(|lease| lease.version)) {
            // While the server is away, no node can be heard.
            let mut heard = self.heard.borrow_mut();
            heard
                .iter_mut()
                .filter(|(name, _)| live.is_err() || **name == node.key.name)
                .for_each(|(_, at)| *at = Instant::now());
            cx.wake(node.key.clone());
            return Ok(());
        }
        let mut status = json!({"conditions": whole["status"]["conditions"]});
        for kind in ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"] {
            match status.condition(kind).is_null() {
                true => set_condition(
                    &mut status,
                    kind,
                    "Unknown",
                    "NodeStatusNeverUpdated",
                    "Kubelet never posted node status.",
                ),
                false => set_condition(
                    &mut status,
                    kind,
                    "Unknown",
                    "NodeStatusUnknown",
                    "Kubelet stopped posting node status.",
                ),
            };
        }
        cx.patch(node, "/status", json!({"status": status})).await?;
        cx.note(node, "NodeNotReady", format!("Node {} status is now: NodeNotReady", node.name()));
        Ok(())
    }

    async fn evict(&self, cx: &Context) -> Outcome {
        let (mut zones, mut failed) = (HashMap::<String, Zone>::new(), Vec::new());
        for node in cx.store.all(NODES) {
            let (whole, name) = (
                node.json(),
                format!(
                    "{}/{}",
                    node.label("topology.kubernetes.io/region"),
                    node.label("topology.kubernetes.io/zone")
                ),
            );
            if !node.labels.contains_key("node.kubernetes.io/exclude-disruption") {
                let zone = zones.entry(name.clone()).or_default();
                *if whole["status"].is("Ready") { &mut zone.ready } else { &mut zone.failed } += 1;
            }
            failed.extend(has_failed(&whole).then_some((name, node, whole)));
        }
        let is_all_down = !zones.is_empty() && zones.values().all(|zone| zone.is_down());
        failed.sort_by_key(|(_, _, whole)| ready(whole)["lastTransitionTime"].time());
        for (name, node, whole) in failed {
            let rate = zones.get(&name).copied().unwrap_or_default().rate(&cx.args.nodes);
            let (Ok(pause), false) = (Duration::try_from_secs_f64(1.0 / rate), is_all_down) else {
                if is_all_down {
                    taint(cx, &node, &whole, false).await?;
                }
                continue;
            };
            let left = self.evicted.borrow().get(&name).and_then(|at| pause.checked_sub(at.elapsed()));
            match left {
                _ if whole["spec"]["taints"].items().iter().any(is_evicting) => {}
                Some(left) => cx.wake_in(&Key::default(), left.min(Duration::from_secs(3600))),
                None => {
                    taint(cx, &node, &whole, true).await?;
                    self.evicted.borrow_mut().insert(name, Instant::now());
                }
            }
        }
        Ok(())
    }
}
