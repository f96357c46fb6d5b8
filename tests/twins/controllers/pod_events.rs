//! Plays the scheduler and the node agents: writes what they would write of a pod.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use jiff::Timestamp;
use plimsoll_api::{Client, Error, Patch};
use plimsoll_harness::*;

use crate::nodes;
use crate::step::{PodEvent, Pods, Readiness};
use crate::view::{Entry, View};

/// A second before the run. Every time that the twin writes is this or [`LONG_AGO`], so that no
/// timer that rests on one can run out in mid-history.
pub static STARTED: LazyLock<Timestamp> =
    LazyLock::new(|| Timestamp::from_second(Timestamp::now().as_second() - 1).unwrap());
pub const LONG_AGO: &str = "2020-01-01T00:00:00Z";
pub const POD_IP_PREFIXES: [&str; 2] = ["10.77.", "fd00:77::"];

/// The pods that the event happens to.
pub fn choose(view: &View, which: Pods, event: PodEvent) -> Vec<&Entry> {
    let can_happen = |pod: &&Entry| {
        let has_node = !pod.normal["spec"]["nodeName"].is_null();
        let node = view
            .objects
            .get("Node", pod.object.json["spec"]["nodeName"].text());
        let is_silent = node.is_some_and(|it| it.condition("Ready")["status"] == "Unknown");
        applies(&pod.normal, event)
            && !is_silent
            && (has_node || nodes::choose(view, pod).is_some())
    };
    let mut pods: Vec<_> = view.of_kind("Pod").filter(can_happen).collect();
    match which {
        Pods::Nth(_) if pods.is_empty() => pods,
        Pods::Nth(number) => vec![pods[number % pods.len()]],
        Pods::OfNthOwners(number) => {
            let app = |pod: &Entry| pod.normal["metadata"]["labels"]["app"].clone();
            let owner = |pod: &Entry| pod.normal["metadata"]["ownerReferences"][0]["name"].clone();
            let all = pods.clone();
            pods.retain(|pod| {
                let of_app = all.iter().filter(|other| app(other) == app(pod));
                let mut owners: Vec<_> = of_app.map(|other| owner(other)).collect();
                owners.dedup();
                owners[number % owners.len()] == owner(pod)
            });
            pods
        }
    }
}

fn applies(pod: &Value, event: PodEvent) -> bool {
    let is_deleted = !pod["metadata"]["deletionTimestamp"].is_null();
    let is_bound = !pod["spec"]["nodeName"].is_null();
    let is_running = pod.phase() == "Running";
    let is_pending = pod.phase() == "Pending" && !is_deleted;
    let is_ready = pod["status"]["containerStatuses"][0]["ready"] == true;
    match event {
        PodEvent::Schedule => is_pending && !is_bound,
        PodEvent::Run(Readiness::LongReady) => {
            let since = &pod["status"]["startTime"];
            is_pending || (is_running && !is_deleted && !(is_ready && since == LONG_AGO))
        }
        PodEvent::Run(_) | PodEvent::BeRejected => is_pending,
        PodEvent::TurnUnready => is_running && is_ready,
        PodEvent::RestartContainer | PodEvent::BeDisrupted => is_running && !is_deleted,
        PodEvent::Succeed | PodEvent::Fail(_) => !is_deleted && (is_running || is_pending),
        PodEvent::Terminate(_) => {
            is_deleted && is_bound && pod["metadata"]["deletionGracePeriodSeconds"] != 0
        }
    }
}

pub async fn play(client: &Client, view: &View, pod: &Entry, event: PodEvent) -> Result<(), Error> {
    let json = &pod.object.json;
    let path = format!("/api/v1/namespaces/{}/pods/{}", view.namespace, json.name());
    if json["spec"]["nodeName"].is_null() {
        let target = json!({"kind": "Node", "name": nodes::choose(view, pod)});
        let binding = object("Binding", json.name()).with(json!({"target": target}));
        let path = format!("{path}/binding");
        client.post::<Value>(&path, &binding).await?;
    }
    if let Some(status) = status(json, event) {
        // The UID keeps it from a new pod of the same name.
        let patch = json!({"metadata": {"uid": json.uid()}, "status": status});
        let path = format!("{path}/status");
        client
            .patch::<Value>(&path, Patch::Strategic, &patch)
            .await?;
    }
    if let PodEvent::Terminate(_) = event {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": json.uid()}});
        // A controller may have been quicker to remove a pod that has ended.
        _ = client.delete(&path, &options).await;
    }
    Ok(())
}

fn status(pod: &Value, event: PodEvent) -> Option<Value> {
    let restarts = pod.restarts("main");
    let running = |readiness, restarts: u64| {
        let since = match readiness {
            Readiness::JustReady => STARTED.to_string(),
            _ => LONG_AGO.into(),
        };
        let is_ready = readiness != Readiness::Unready;
        let state = json!({"running": {"startedAt": since}});
        report("Running", is_ready, &since, state, restarts).with(addresses(pod))
    };
    let ended = |code: i32| {
        let phase = if code == 0 { "Succeeded" } else { "Failed" };
        let state = json!({"terminated": {"exitCode": code, "finishedAt": LONG_AGO}});
        report(phase, false, LONG_AGO, state, restarts)
    };
    Some(match event {
        PodEvent::Schedule => return None,
        PodEvent::Terminate(_) if ["Succeeded", "Failed"].contains(&pod.phase()) => return None,
        PodEvent::Run(readiness) => running(readiness, restarts),
        PodEvent::TurnUnready => running(Readiness::Unready, restarts),
        PodEvent::RestartContainer => running(Readiness::Unready, restarts + 1),
        PodEvent::Succeed => ended(0),
        PodEvent::Fail(code) | PodEvent::Terminate(code) => ended(code),
        PodEvent::BeDisrupted => {
            let mut status = ended(137).with(json!({"reason": "Evicted"}));
            status["conditions"].as_array_mut()?.push(json!({
                "type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet",
                "lastTransitionTime": LONG_AGO,
            }));
            status
        }
        PodEvent::BeRejected => json!({
            "phase": "Failed", "reason": "OutOfcpu",
            "message": "Pod was rejected: Node didn't have enough resource: cpu",
        }),
    })
}

fn report(phase: &str, is_ready: bool, since: &str, state: Value, restarts: u64) -> Value {
    let ready = if is_ready { "True" } else { "False" };
    json!({
        "phase": phase, "startTime": since,
        "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": since}],
        "containerStatuses": [{
            "name": "main", "containerID": "twin://main", "image": "", "imageID": "", "ready": is_ready,
            "restartCount": restarts, "state": state,
        }],
    })
}

/// New addresses, for a pod that has none. Its label `ipv6` says whether it gets two.
fn addresses(pod: &Value) -> Value {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    if !pod["status"]["podIP"].is_null() {
        return json!({});
    }
    let number = NEXT.fetch_add(1, Ordering::Relaxed) % 0xffff + 1;
    let [v4, v6] = POD_IP_PREFIXES;
    let mut all = vec![json!({"ip": format!("{v4}{}.{}", number >> 8, number & 0xff)})];
    if pod["metadata"]["labels"]["ipv6"] == "true" {
        all.push(json!({"ip": format!("{v6}{number:x}")}));
    }
    json!({"podIP": all[0]["ip"], "podIPs": all})
}
