//! DaemonSets: one pod on each node that may have it.

mod plan;

use std::collections::{BTreeMap, HashSet};

use k8s_openapi::api::core::v1::{PodSpec, Taint};
use plimsoll_model::items;
use plimsoll_model::selectors::{matches_node, tolerates};
use tokio::time::Instant;

use self::plan::{Daemon, Place, State, Strategy, plan};
use super::brakes::Brakes;
use super::history::{self, REVISION_LABEL, Revision};
use super::pace::Pace;
use super::pod_set::Names;
use super::{ownership, pod_set};
use crate::engine::*;
use crate::nodes::taints;

const GENERATION_LABEL: &str = "pod-template-generation";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

pub fn start(cx: &Rc<Context>) {
    let pace = Pace::following(cx, DAEMON_SETS);
    pace.follow_pods(cx, DAEMON_SETS);
    cx.follow_owned(REVISIONS, DAEMON_SETS);
    let for_nodes = pace.clone();
    cx.on(NODES, move |cx, change| {
        if change.alters(|node| (node.labels.clone(), taints(node))) {
            cx.store
                .all(DAEMON_SETS)
                .iter()
                .for_each(|set| for_nodes.wake(cx, &set.key));
        }
    });
    let brakes = Brakes::default();
    cx.reconcile(DAEMON_SETS, async move |cx, set| {
        reconcile(cx, set, &brakes, &pace).await
    });
}

/// The value of `controller-revision-hash` on a revision's pods.
fn hash_of(revision: &Revision) -> &str {
    revision
        .object
        .labels
        .get(REVISION_LABEL)
        .map_or(revision.object.name(), String::as_str)
}

async fn reconcile(cx: &Context, set: &Object, brakes: &Brakes, pace: &Pace) -> Outcome {
    if set.deleted.is_some() {
        return Ok(());
    }
    let whole = set.json();
    let (spec, revisions) = (
        &whole["spec"],
        history::record(cx, set, &whole, REVISION_LABEL).await?,
    );
    let (pods, nodes) = (ownership::claim(cx, set, PODS).await?, cx.store.all(NODES));
    pace.record(cx, set, pods.len().max(nodes.len()));
    let generation =
        whole["metadata"]["annotations"]["deprecated.daemonset.template.generation"].text();
    let template = template(
        &spec["template"],
        revisions.last().map_or("", hash_of),
        generation,
    );
    // Several revisions have the present template if different versions of Kubernetes each wrote
    // one.
    let hashes: Vec<_> = revisions
        .iter()
        .filter(|it| it.has(&spec["template"]))
        .map(hash_of)
        .collect();
    let (min_ready, now) = (spec["minReadySeconds"].int(), now());
    let describe = |pod| {
        let pod: &Rc<Object> = pod;
        Daemon {
            pod,
            state: state(cx, set, brakes, pod),
            is_updated: hashes.contains(&pod.label(REVISION_LABEL))
                || (!generation.is_empty() && pod.label(GENERATION_LABEL) == generation),
            is_ready: pod.pod().is_ready,
            is_available: pod.pod().is_available(min_ready, now),
        }
    };
    let places = places(
        &serde_json::from_value(placement(&template["spec"]))?,
        &nodes,
        pods.iter().map(describe),
    );
    let wanted = places.iter().filter(|place| place.should_run).count();
    let steps = plan(&places, strategy(&spec["updateStrategy"], wanted));

    let (mut names, prefix) = (Names::new(cx, set), pod_set::prefix(set));
    let lacking = steps
        .create
        .iter()
        .filter_map(|position| nodes.get(*position))
        .take(pod_set::BURST);
    let new: Vec<_> = lacking
        .map(|node| (names.take(&prefix, node.name()), node.name()))
        .collect();
    let create = async |(name, node): &(String, &str)| {
        pod_set::create(
            cx,
            set,
            pinned(pod_set::from_template(set, &template, name), node),
        )
        .await
    };
    let deleted = pod_set::delete(
        cx,
        set,
        &steps.delete.into_iter().cloned().collect::<Vec<_>>(),
    )
    .await;
    let outcome = deleted.and(pod_set::in_batches(cx, set, &template, &new, create).await);

    // Any pod that becomes available may let the rollout go on, though the status counts only one
    // on each node.
    pod_set::readiness(cx, set, &pods, min_ready);
    let serving = || {
        places
            .iter()
            .filter(|place| place.should_run)
            .filter_map(|place| place.daemons.first())
    };
    let available = serving().filter(|daemon| daemon.is_available).count();
    let misplaced = places
        .iter()
        .take(nodes.len())
        .filter(|place| !place.should_run && !place.daemons.is_empty());
    let status = json!({
        "observedGeneration": set.generation, "desiredNumberScheduled": wanted,
        "numberMisscheduled": misplaced.count(), "currentNumberScheduled": serving().count(),
        "updatedNumberScheduled": serving().filter(|daemon| daemon.is_updated).count(),
        "numberReady": serving().filter(|daemon| daemon.is_ready).count(),
        "numberAvailable": available, "numberUnavailable": wanted.saturating_sub(available),
        "collisionCount": whole["status"]["collisionCount"], "conditions": whole["status"]["conditions"],
    });
    let in_use: HashSet<_> = pods.iter().map(|pod| pod.label(REVISION_LABEL)).collect();
    let trimmed = history::trim(cx, spec, &revisions, |revision| {
        in_use.contains(hash_of(revision))
    })
    .await;
    cx.put_status(set, whole, status)
        .await
        .and(outcome)
        .and(trimmed)
}

/// Wakes the set when the pause after a pod's end is over. A change to the set starts the pauses
/// anew.
fn state(cx: &Context, set: &Object, brakes: &Brakes, pod: &Object) -> State {
    if pod.deleted.is_some() {
        return State::Terminating;
    } else if pod.is_active() {
        return State::Active;
    }
    let place = format!("{} {}", set.generation, pod.pod().target);
    let pause = brakes.pause(&set.uid, &place, &pod.uid, Instant::now());
    pause
        .inspect(|pause| cx.wake_in(&set.key, *pause))
        .map_or(State::Ended, |_| State::BackingOff)
}

/// A place for each of `nodes` in their order, and then for pods whose nodes are gone. `daemons`
/// come oldest first.
fn places<'a>(
    wishes: &PodSpec,
    nodes: &[Rc<Object>],
    daemons: impl Iterator<Item = Daemon<&'a Rc<Object>>>,
) -> Vec<Place<&'a Rc<Object>>> {
    let mut by_node = BTreeMap::<&str, Vec<_>>::new();
    for daemon in daemons {
        let pod = daemon.pod.pod();
        let is_over = pod.phase.has_ended() && daemon.state == State::Terminating;
        // A pod that was adopted before it got a node is in no place yet.
        if !is_over && !pod.target.is_empty() {
            by_node.entry(&pod.target).or_default().push(daemon);
        }
    }
    let is_unbound = |daemon: &Daemon<&Rc<Object>>| daemon.pod.pod().node.is_empty();
    by_node
        .values_mut()
        .for_each(|daemons| daemons.sort_by_key(is_unbound));
    let place_on = |node: &Rc<Object>| {
        let (should_run, may_stay) = admits(wishes, node);
        Place {
            should_run,
            may_stay,
            daemons: by_node.remove(node.name()).unwrap_or_default(),
        }
    };
    let mut places: Vec<_> = nodes.iter().map(place_on).collect();
    // A pod on a node that is gone is the pod collector's. One that only waits for such a node is
    // ours to delete.
    for mut daemons in by_node.into_values() {
        daemons.retain(is_unbound);
        places.push(Place {
            should_run: false,
            may_stay: false,
            daemons,
        });
    }
    places
}

fn strategy(strategy: &Value, wanted: usize) -> Strategy {
    let limit = |field: &str, nodes: usize| {
        usize::try_from(strategy["rollingUpdate"][field].share_of(nodes as i64, true))
            .unwrap_or_default()
    };
    if strategy["type"] != "RollingUpdate" {
        Strategy::OnDelete
    } else if limit("maxSurge", 1) > 0 {
        Strategy::Surge(limit("maxSurge", wanted))
    } else {
        Strategy::Replace(limit("maxUnavailable", wanted).max(wanted.min(1)))
    }
}

/// The fields of a pod's spec that say which nodes it may be on.
fn placement(spec: &Value) -> Value {
    json!({
        "containers": [], "nodeName": spec["nodeName"], "nodeSelector": spec["nodeSelector"],
        "affinity": {"nodeAffinity": spec["affinity"]["nodeAffinity"]}, "tolerations": spec["tolerations"],
    })
}

/// Whether the node should get a pod, and whether one may stay there.
fn admits(wishes: &PodSpec, node: &Object) -> (bool, bool) {
    let taints = taints(node);
    let bars = |effect: &str| {
        taints
            .iter()
            .any(|it: &Taint| it.effect == effect && !tolerates(items(&wishes.tolerations), it))
    };
    let is_named = wishes
        .node_name
        .as_deref()
        .is_none_or(|name| name.is_empty() || name == node.name());
    let may_stay =
        is_named && matches_node(wishes, node.name(), &node.labels) && !bars("NoExecute");
    (may_stay && !bars("NoSchedule"), may_stay)
}

/// A daemon puts up with a node's troubles, since it may be what ends them.
fn template(template: &Value, hash: &str, generation: &str) -> Value {
    let mut pod = template.clone();
    (
        pod["metadata"]["labels"][REVISION_LABEL],
        pod["metadata"]["labels"][GENERATION_LABEL],
    ) = (json!(hash), json!(generation));
    let network = (pod["spec"]["hostNetwork"] == true).then_some("network-unavailable");
    let troubles = [
        "disk-pressure",
        "memory-pressure",
        "pid-pressure",
        "unschedulable",
    ]
    .into_iter()
    .chain(network);
    for (name, effect) in [("not-ready", "NoExecute"), ("unreachable", "NoExecute")]
        .into_iter()
        .chain(troubles.map(|it| (it, "NoSchedule")))
    {
        let key = format!("node.kubernetes.io/{name}");
        pod["spec"]["tolerations"]
            .retain(|it| it["key"] != key || it["effect"] != effect || it["operator"] != "Exists");
        pod["spec"]["tolerations"]
            .push(json!({"key": key, "operator": "Exists", "effect": effect}));
    }
    pod
}

fn pinned(mut pod: Value, node: &str) -> Value {
    let rule = json!({"key": "metadata.name", "operator": "In", "values": [node]});
    pod["spec"]["affinity"]["nodeAffinity"][REQUIRED] =
        json!({"nodeSelectorTerms": [{"matchFields": [rule]}]});
    pod
}
