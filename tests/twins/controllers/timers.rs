//! The states in which a controller is known to act later, though nothing changes until then.
//!
//! Both clusters look alike in such a state, and yet it isn't settled: the next step would race with
//! the timer.

use std::time::Duration;

use plimsoll_harness::*;

use crate::cluster::Cluster;
use crate::view::View;

/// The greatest `activeDeadlineSeconds` or `progressDeadlineSeconds` that is meant to run out.
pub const SHORT_DEADLINE: u64 = 3;

/// For how long after the last change a timer may still fire.
pub fn longest(cluster: &Cluster, view: &View) -> Duration {
    let live_nodes = cluster.live_nodes.lock().unwrap();
    let seconds = view.objects.by_uid.values().map(|object| {
        let json = &object.json;
        let is_deleted = !json["metadata"]["deletionTimestamp"].is_null();
        match object.kind.name {
            "Node" if !live_nodes.contains(json.name()) => {
                wait_if(json.condition("Ready")["status"] != "Unknown", 40)
            }
            "Node" => wait_if(awaits_taint(json), 6),
            "Pod" => pod(view, json),
            "Job" if !is_deleted => job(json),
            "Deployment" if !is_deleted => wait_if(may_time_out(json), SHORT_DEADLINE + 3),
            // Upstream finds a new volume for a waiting claim at its next periodic look.
            "PersistentVolume" if json.phase() == "Available" => {
                let mut claims = view.objects.of_kind("PersistentVolumeClaim");
                wait_if(claims.any(|claim| claim.phase() == "Pending"), 4)
            }
            "Namespace" => wait_if(is_deleted, 7),
            _ => 0,
        }
    });
    Duration::from_secs(seconds.max().unwrap_or_default())
}

/// Whether a controller keeps retrying a write, with a delay that may have grown to a minute.
pub fn is_retrying(view: &View) -> bool {
    let is_tight = |quota: &Value| quota["metadata"]["labels"]["tight"] == "true";
    view.objects.of_kind("ResourceQuota").any(is_tight)
        || view
            .deleted
            .iter()
            .any(|key| key.starts_with("ResourceQuota"))
}

fn wait_if(condition: bool, seconds: u64) -> u64 {
    if condition { seconds } else { 0 }
}

fn awaits_taint(node: &Value) -> bool {
    let taints = node["spec"]["taints"].items();
    !node.is("Ready") && !taints.iter().any(|it| it["effect"] == "NoExecute")
}

fn pod(view: &View, pod: &Value) -> u64 {
    let node = pod["spec"]["nodeName"].text();
    let is_lost = node.starts_with(&view.namespace) && view.objects.get("Node", node).is_none();
    let is_collected = pod["metadata"]["deletionGracePeriodSeconds"] == 0;
    // The pod garbage collector looks every 20 seconds, and first waits 40 for a missing node.
    wait_if(is_lost && !is_collected, 90)
}

fn job(job: &Value) -> u64 {
    let (spec, status) = (&job["spec"], &job["status"]);
    let has_verdict = ["FailureTarget", "SuccessCriteriaMet"]
        .iter()
        .any(|it| job.is(it));
    if has_verdict || spec["suspend"] == true || !spec["managedBy"].is_null() {
        return 0;
    }
    let number = |value: &Value| value.as_u64().unwrap_or_default();
    if (1..=SHORT_DEADLINE).contains(&number(&spec["activeDeadlineSeconds"])) {
        return SHORT_DEADLINE + 3;
    }
    // The pods that the twin fails did so long ago. Others are replaced after a back-off.
    let left = match spec["completions"].as_u64() {
        Some(completions) => completions.saturating_sub(number(&status["succeeded"])),
        None if number(&status["succeeded"]) > 0 => 0,
        None => u64::MAX,
    };
    let is_short = number(&status["active"]) < left.min(number(&spec["parallelism"]));
    let failed = number(&status["failed"]);
    wait_if(is_short && failed > 0, 1 + (5 << failed.min(4)))
}

fn may_time_out(deployment: &Value) -> bool {
    let deadline = deployment["spec"]["progressDeadlineSeconds"].as_u64();
    let reason = deployment.condition("Progressing")["reason"].text();
    let stops_the_clock = [
        "NewReplicaSetAvailable",
        "ProgressDeadlineExceeded",
        "DeploymentPaused",
    ];
    deadline.is_some_and(|it| it <= SHORT_DEADLINE) && !stops_the_clock.contains(&reason)
}
