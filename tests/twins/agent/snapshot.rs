//! Turns a record into one JSON value, which is the same for two agents that did the same.
//!
//! Lists whose order means nothing become objects, so that a difference has a path of its own.

use std::collections::BTreeSet;

use jiff::Timestamp;
use plimsoll_harness::{ObjectExt, Value, json};
use plimsoll_twins::compare::in_thousandths;

use crate::case::{containers, name_of};
use crate::node::Node;
use crate::record::{Record, STATUS_LISTS, container_statuses, has_ended, is_sidecar};
use crate::rest::{BACK_OFF, PULL_FAILURES};
use crate::{inside, leftovers, names};

/// The key of a list that isn't compared, but explains missing warnings.
pub const ENDED_UNPROBED: &str = "endedUnprobed";

/// Of a container that keeps failing, only the runs up to this one are compared.
const LAST_COMPARED_RUN: u32 = 1;

/// The least time that either agent gives a container to stop.
const SHORTEST_STOP_SECONDS: u64 = 2;

pub fn take(node: &Node, record: &Record) -> Value {
    let running = container_statuses(&record.pod)
        .map(name_of)
        .filter(|name| record.pod.is_running(name) && !record.is_gone);
    let inside: Value = running
        .map(|name| (name, inside::look(node, record, name)))
        .collect();
    let compared = |run: &&String| is_compared(record, run);
    let runs: Value = record
        .runs
        .iter()
        .filter(|(run, _)| compared(run))
        .map(|(run, calls)| (run.clone(), runtime_calls(calls)))
        .collect();
    let first_starts: Vec<_> = record
        .starts
        .iter()
        .filter(|run| run.ends_with("#0"))
        .collect();
    let snapshot = json!({
        "status": status(record),
        "isGone": record.is_gone,
        "warnings": set(&record.warnings),
        "mayLackWarnings": record.may_lack_warnings,
        ENDED_UNPROBED: ended_unprobed(&record.pod),
        "runtime": runs,
        "repeated": set(&record.repeated),
        "firstStarts": first_starts,
        "stoppedAfterSidecar": stopped_after_sidecars(record),
        "inside": inside,
        "leftBehind": record.is_gone.then(|| leftovers::look(node, record)),
    });
    names::normalise(&snapshot, record)
}

/// The warnings in a snapshot.
pub fn warnings(snapshot: &Value) -> impl Iterator<Item = &String> {
    snapshot["warnings"]
        .as_object()
        .into_iter()
        .flat_map(|all| all.keys())
}

fn set(items: &BTreeSet<String>) -> Value {
    items.iter().map(|item| (item.clone(), true)).collect()
}

fn by_key(items: &Value, key: &str) -> Value {
    let entry = |item: &Value| (item[key].text().to_owned(), item.clone());
    items.items().iter().map(entry).collect()
}

fn is_compared(record: &Record, run: &str) -> bool {
    let (name, attempt) = run.split_once('#').unwrap_or_default();
    !record.looping.contains(name) || attempt.parse().is_ok_and(|at: u32| at <= LAST_COMPARED_RUN)
}

/// The containers that ended before our agent could count a failure of their readiness probe.
fn ended_unprobed(pod: &Value) -> Vec<&str> {
    let was_brief = |container: &&Value| {
        let probe = &container["readinessProbe"];
        let end = &pod.container(name_of(container))["state"]["terminated"];
        let second = |field: &str| Some(end[field].text().parse::<Timestamp>().ok()?.as_second());
        let length = second("finishedAt")
            .zip(second("startedAt"))
            .map(|(end, start)| end - start);
        // A gRPC probe fails only at its timeout.
        let delay = probe
            .get("grpc")
            .and(probe["timeoutSeconds"].as_i64())
            .unwrap_or(0);
        // Without an initial delay, the first try that counts is the second.
        let first_try = probe["initialDelaySeconds"].as_i64();
        let first_try = first_try.or(probe["periodSeconds"].as_i64());
        length.is_some() && length <= first_try.map(|time| time + delay)
    };
    containers(&pod["spec"])
        .filter(was_brief)
        .map(name_of)
        .collect()
}

fn status(record: &Record) -> Value {
    let mut status = record.pod["status"].clone();
    status["conditions"] = by_key(&status["conditions"], "type");
    for list in STATUS_LISTS {
        let statuses = status[list].take();
        let statuses = statuses.items().iter();
        status["order"][list] = statuses.clone().map(name_of).collect();
        for own in statuses {
            status["containers"][name_of(own)] = container_status(record, own);
        }
    }
    status
}

/// A container that is tried again and again goes round some states. Each stands for the round.
fn container_status(record: &Record, status: &Value) -> Value {
    let name = name_of(status);
    let last_wait = |reason| record.waits.get(name).and_then(|waits| waits.get(reason));
    let mut status = status.clone();
    if PULL_FAILURES.contains(&record.pod.waiting(name)) {
        let states = PULL_FAILURES.map(|reason| last_wait(reason).map(|own| &own["state"]));
        status["state"] = json!(states);
    }
    if record.looping.contains(name) {
        let is_between_runs = !record.pod.is_running(name) && !has_ended(&record.pod);
        if let Some(backing_off) = last_wait(BACK_OFF).filter(|_| is_between_runs) {
            status = backing_off.clone();
            let message = &mut status["state"]["waiting"]["message"];
            let mut words: Vec<_> = message.text().split(' ').collect();
            words[1] = "DURATION";
            *message = words.join(" ").into();
        }
        status["restartCount"] = "several".into();
    }
    // After a resize, kubelet may spell this amount otherwise than the spec does.
    if let Some(amount) = status.pointer_mut("/resources/requests/memory") {
        *amount = in_thousandths(amount);
    }
    status
}

fn runtime_calls(calls: &Value) -> Value {
    let mut calls = calls.clone();
    if let Some(config) = calls.pointer_mut("/request/config") {
        config["envs"] = by_key(&config["envs"], "key");

        // Some annotations are JSON.
        for text in config["annotations"]
            .as_object_mut()
            .into_iter()
            .flat_map(|all| all.values_mut())
        {
            if text.text().starts_with(['[', '{']) {
                *text = serde_json::from_str(text.text()).unwrap_or(text.clone());
            }
        }
        config["mounts"] = by_key(&config["mounts"], "container_path");
        for mount in config["mounts"].as_object_mut().unwrap().values_mut() {
            // The name of the file for the termination message is the agent's own choice.
            let (folder, _) = mount["host_path"]
                .text()
                .rsplit_once('/')
                .unwrap_or_default();
            if folder.contains("/containers/") {
                mount["host_path"] = format!("{folder}/*").into();
            }
        }
    }
    for resources in [
        "request/config/linux/resources",
        "UpdateContainerResources/linux",
    ] {
        if let Some(limits) = calls.pointer_mut(&format!("/{resources}/hugepage_limits")) {
            *limits = by_key(limits, "page_size");
        }
    }
    for config in ["config", "sandbox_config"] {
        // A sysctl's name has two spellings.
        if let Some(sysctls) = calls
            .pointer_mut(&format!("/request/{config}/linux/sysctls"))
            .filter(|_| config == "sandbox_config")
        {
            let all = sysctls.as_object().into_iter().flatten();
            *sysctls = all
                .map(|(name, value)| (name.replace('/', "."), value.clone()))
                .collect();
        }
        // kubelet has these in a map.
        let options = calls.pointer_mut(&format!("/request/{config}/dns_config/options"));
        if let Some(Value::Array(options)) = options {
            options.sort_by_key(Value::to_string);
        }
    }
    calls
}

/// For each sidecar, the containers that got their signal after it did.
fn stopped_after_sidecars(record: &Record) -> Value {
    let container_of = |run: &String| run.split('#').next().unwrap_or_default().to_owned();
    let init = record.pod["spec"]["initContainers"].items().iter();
    let sidecars = init
        .filter(|own| own["restartPolicy"] == "Always")
        .map(name_of);
    // A container that is stopped so that it restarts isn't part of the pod's end.
    let is_last = |run: &&String| {
        let last = record
            .starts
            .iter()
            .rfind(|other| container_of(other) == container_of(run));
        let name = container_of(run);
        // No sidecar waits for an init container or an ephemeral one.
        let mut regular = record.pod["spec"]["containers"].items().iter();
        let is_waited_for =
            is_sidecar(&record.pod, &name) || regular.any(|own| name_of(own) == name);
        last == Some(run) && !record.looping.contains(&name) && is_waited_for
    };
    let stopped: Vec<_> = record
        .stops
        .iter()
        .filter(is_last)
        .map(container_of)
        .collect();
    let after = |sidecar: &str| {
        // Once the grace period is up, all get their signal at once.
        let run = record
            .stops
            .iter()
            .rfind(|run| container_of(run) == sidecar);
        let seconds = run.and_then(|run| record.runs[run]["StopContainer"]["timeout"].as_u64());
        if seconds <= Some(SHORTEST_STOP_SECONDS) {
            return json!({});
        }
        let later = stopped.iter().skip_while(|name| *name != sidecar).skip(1);
        set(&later.cloned().collect())
    };
    sidecars.map(|sidecar| (sidecar, after(sidecar))).collect()
}
