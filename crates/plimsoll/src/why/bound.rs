//! Explains what a pod that has a node waits for, and why its containers last restarted.

use std::cmp::Reverse;
use std::collections::HashSet;

use jiff::Timestamp;
use plimsoll_model::PodPhase;

use super::objects::{ContainerStatus, Event, Node, Pod, Terminated};

const MAX_WARNINGS: usize = 3;

/// What came of asking for the pod's node.
pub enum NodeLookup {
    Found(Node),
    Missing,
    Unreadable,
}

#[derive(Clone, Copy, PartialEq)]
enum ContainerKind {
    Init,
    Sidecar,
    Regular,
}

/// Returns one line with the pod's state, and an indented line for each detail.
pub fn explain(
    full_name: &str,
    pod: &Pod,
    node: &NodeLookup,
    events: &[Event],
    now: Timestamp,
) -> Vec<String> {
    let conditions = &pod.status.conditions;
    let (state, is_healthy) = match pod.phase() {
        PodPhase::Succeeded => ("has finished", true),
        PodPhase::Failed => ("has failed", false),
        _ if pod.is_terminating() => ("is being deleted", false),
        _ if conditions.is_true("Ready") => ("is Ready", true),
        _ => ("is not Ready", false),
    };
    let mut details = pod_details(pod, node);
    details.extend(container_details(pod, now));
    for gate in &pod.spec.readiness_gates {
        if !conditions.is_true(&gate.condition_type) {
            details.push(format!(
                "It waits for the readiness gate {}.",
                gate.condition_type
            ));
        }
    }
    if !is_healthy {
        details.extend(latest_warnings(events, now));
    }
    let mut lines = vec![format!("{full_name} {state} on {}.", pod.spec.node_name)];
    lines.extend(
        details
            .iter()
            .map(|detail| format!("  {}", detail.trim_end())),
    );
    lines
}

/// What is wrong with the pod as a whole, or with its node.
fn pod_details(pod: &Pod, node: &NodeLookup) -> Vec<String> {
    let status = &pod.status;
    let mut details = Vec::new();
    let cause = status.cause.text();
    if !cause.is_empty() {
        details.push(cause);
    }
    match node {
        NodeLookup::Missing => {
            details.push(format!("The node {} doesn't exist.", pod.spec.node_name))
        }
        NodeLookup::Found(node) if !node.status.conditions.is_true("Ready") => {
            let cause = node.status.conditions.cause_of("Ready");
            details.push(format!("The node isn't Ready. {cause}"));
        }
        NodeLookup::Found(_) | NodeLookup::Unreadable => {}
    }
    if status.conditions.is_true("DisruptionTarget") {
        details.push(status.conditions.cause_of("DisruptionTarget"));
    }
    if pod.is_terminating() && !pod.metadata.finalizers.is_empty() {
        let finalizers = pod.metadata.finalizers.join(", ");
        details.push(format!("It waits for its finalizers: {finalizers}."));
    }
    if pod.phase() == PodPhase::Pending
        && status.container_statuses.is_empty()
        && status.init_container_statuses.is_empty()
    {
        details.push("The node hasn't reported on it yet.".into());
    }
    details
}

/// While the pod initialises, the containers after the one that holds it up are left out, since
/// they only wait for that one.
fn container_details(pod: &Pod, now: Timestamp) -> Vec<String> {
    let status = &pod.status;
    let is_initialised = status.conditions.is_true("Initialized");
    let mut details = Vec::new();
    for (index, container) in status.init_container_statuses.iter().enumerate() {
        let spec = pod.spec.init_containers.get(index);
        let is_done = if spec.is_some_and(|spec| spec.restart_policy == "Always") {
            details.extend(describe(ContainerKind::Sidecar, container, now));
            container.started == Some(true)
        } else {
            let terminated = container.state.terminated.as_ref();
            let has_succeeded = terminated.is_some_and(|it| it.exit_code == 0);
            if !has_succeeded {
                details.extend(describe(ContainerKind::Init, container, now));
            }
            has_succeeded
        };
        if !is_done && !is_initialised {
            break;
        }
    }
    if is_initialised || status.init_container_statuses.is_empty() {
        for container in &status.container_statuses {
            details.extend(describe(ContainerKind::Regular, container, now));
        }
    }
    details
}

/// Returns a line for what is wrong now, and one for the last restart. Either may be missing.
fn describe(kind: ContainerKind, container: &ContainerStatus, now: Timestamp) -> Vec<String> {
    let current = if let Some(waiting) = &container.state.waiting {
        Some(format!("waits: {}", waiting.text()))
    } else if let Some(terminated) = &container.state.terminated {
        Some(describe_exit(terminated, now))
    } else if kind == ContainerKind::Init {
        Some("is still running.".into())
    } else if container.started == Some(false) {
        Some("runs, but hasn't passed its startup probe.".into())
    } else if container.ready == Some(false) {
        Some("runs, but doesn't pass its readiness probe.".into())
    } else {
        None
    };
    let previous = container.last_state.terminated.as_ref().map(|terminated| {
        let exit = describe_exit(terminated, now);
        match container.restart_count {
            ..=0 => exit,
            1 => format!("has restarted once. It {exit}"),
            count => format!("has restarted {count} times. It last {exit}"),
        }
    });
    let title = match kind {
        ContainerKind::Init => "Init container",
        ContainerKind::Sidecar => "Sidecar",
        ContainerKind::Regular => "Container",
    };
    let both = current.into_iter().chain(previous);
    both.map(|text| format!("{title} {} {text}", container.name))
        .collect()
}

fn describe_exit(terminated: &Terminated, now: Timestamp) -> String {
    let cause = match terminated.cause.reason.as_str() {
        "OOMKilled" => "OOMKilled: it ran out of memory".into(),
        _ => terminated.cause.text(),
    };
    let when = time_ago(terminated.finished_at.as_deref(), now);
    format!("exited with code {}{when} ({cause})", terminated.exit_code)
}

/// The latest warning of each reason, newest first. FailedScheduling is left out, since the pod has
/// found a node.
fn latest_warnings(events: &[Event], now: Timestamp) -> Vec<String> {
    let mut warnings: Vec<_> = events
        .iter()
        .filter(|event| event.r#type == "Warning" && event.cause.reason != "FailedScheduling")
        .collect();
    warnings.sort_by_key(|event| Reverse(event.last_seen()));
    let mut seen_reasons = HashSet::new();
    warnings.retain(|event| seen_reasons.insert(&event.cause.reason));
    warnings.truncate(MAX_WARNINGS);
    let line = |event: &Event| {
        let when = time_ago(event.last_seen(), now);
        format!("Warning{when}: {}", event.cause.text())
    };
    warnings.into_iter().map(line).collect()
}

/// Returns text such as " 5m ago", with its leading space, or nothing if there is no valid time.
fn time_ago(time: Option<&str>, now: Timestamp) -> String {
    let Some(time) = time.and_then(|time| time.parse::<Timestamp>().ok()) else {
        return String::new();
    };
    match (now.as_second() - time.as_second()).max(0) {
        seconds @ ..120 => format!(" {seconds}s ago"),
        seconds @ ..7200 => format!(" {}m ago", seconds / 60),
        seconds => format!(" {}h ago", seconds / 3600),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn lines(status: Value, node: &NodeLookup, events: &[Event]) -> Vec<String> {
        let pod = from_value(json!({"spec": {"nodeName": "n1"}, "status": status})).unwrap();
        let now = "2026-01-01T00:05:00Z".parse().unwrap();
        explain("a/web", &pod, node, events, now)
    }

    #[test]
    fn a_ready_pod_still_tells_of_its_last_restart() {
        let exit =
            json!({"exitCode": 137, "reason": "OOMKilled", "finishedAt": "2026-01-01T00:00:00Z"});
        let status = json!({
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": [{
                "name": "main",
                "ready": true,
                "state": {"running": {}},
                "restartCount": 2,
                "lastState": {"terminated": exit},
            }],
        });
        let restart = "  Container main has restarted 2 times. It last exited with code 137 5m ago \
                       (OOMKilled: it ran out of memory)";
        assert_eq!(
            lines(status, &NodeLookup::Unreadable, &[]),
            ["a/web is Ready on n1.", restart]
        );
    }

    #[test]
    fn only_the_init_container_that_holds_things_up_is_named() {
        let container = |name, state| json!({"name": name, "state": state});
        let status = json!({
            "initContainerStatuses": [
                container("a", json!({"terminated": {"exitCode": 0}})),
                container("b", json!({"running": {}})),
                container("c", json!({"waiting": {}})),
            ],
            "containerStatuses": [container("main", json!({"waiting": {}}))],
        });
        let expected = [
            "a/web is not Ready on n1.",
            "  The node n1 doesn't exist.",
            "  Init container b is still running.",
        ];
        assert_eq!(lines(status, &NodeLookup::Missing, &[]), expected);
    }

    #[test]
    fn the_latest_warning_of_each_reason_is_shown_whichever_api_wrote_it() {
        let warning = |reason: &str, message: &str, time_field: &str, time: &str| {
            let mut event = json!({"type": "Warning", "eventTime": null, "lastTimestamp": null});
            event["reason"] = json!(reason);
            event["message"] = json!(message);
            event[time_field] = json!(format!("2026-01-01T00:{time}Z"));
            from_value(event).unwrap()
        };
        let events = [
            warning("FailedMount", "old", "lastTimestamp", "00:00"),
            warning("FailedMount", "new", "lastTimestamp", "02:00"),
            warning("Unhealthy", "refused", "eventTime", "04:30.000000"),
            warning("FailedScheduling", "full", "eventTime", "04:40.000000"),
        ];
        let expected = [
            "a/web is not Ready on n1.",
            "  Warning 30s ago: Unhealthy: refused",
            "  Warning 3m ago: FailedMount: new",
        ];
        let status = json!({"phase": "Running"});
        assert_eq!(lines(status, &NodeLookup::Unreadable, &events), expected);
    }
}
