//! What a pod that has a node waits for, or why it last restarted.

use jiff::Timestamp;
use serde_json::Value;

use super::{condition, list, reason, text};

const WARNINGS_SHOWN: usize = 3;

/// `node` is `None` if it is gone, and null if it couldn't be read.
pub(super) fn explain(
    title: &str,
    pod: &Value,
    node: Option<&Value>,
    events: &[Value],
    now: Timestamp,
) -> Vec<String> {
    let (status, place) = (&pod["status"], text(&pod["spec"]["nodeName"]));
    let (is_deleted, is_ready) = (
        !pod["metadata"]["deletionTimestamp"].is_null(),
        condition(pod, "Ready")["status"] == "True",
    );
    let (state, is_well) = match text(&status["phase"]) {
        "Succeeded" => ("has finished", true),
        "Failed" => ("has failed", false),
        _ if is_deleted => ("is being deleted", false),
        _ if is_ready => ("is Ready", true),
        _ => ("is not Ready", false),
    };
    let mut facts = Vec::from_iter(Some(reason(status)).filter(|why| !why.is_empty()));
    match node.map(|node| (node.is_null(), condition(node, "Ready"))) {
        None => facts.push(format!("The node {place} doesn't exist.")),
        Some((false, ready)) if ready["status"] != "True" => {
            facts.push(format!("The node isn't Ready. {}", reason(ready)))
        }
        _ => {}
    }
    let disruption = condition(pod, "DisruptionTarget");
    facts.extend((disruption["status"] == "True").then(|| reason(disruption)));
    let finalizers: Vec<_> = list(&pod["metadata"]["finalizers"])
        .iter()
        .map(text)
        .collect();
    if is_deleted && !finalizers.is_empty() {
        facts.push(format!(
            "It waits for its finalizers: {}.",
            finalizers.join(", ")
        ));
    }
    if status["phase"] == "Pending"
        && status["containerStatuses"].is_null()
        && status["initContainerStatuses"].is_null()
    {
        facts.push("The node hasn't reported on it yet.".into());
    }
    let is_initialised = condition(pod, "Initialized")["status"] == "True";
    for (index, container) in list(&status["initContainerStatuses"]).iter().enumerate() {
        let is_sidecar = pod["spec"]["initContainers"][index]["restartPolicy"] == "Always";
        let blocks = if is_sidecar {
            container["started"] != true
        } else {
            container["state"]["terminated"]["exitCode"] != 0
        };
        if is_sidecar || blocks {
            facts.extend(describe(
                if is_sidecar {
                    "Sidecar"
                } else {
                    "Init container"
                },
                container,
                !is_sidecar,
                now,
            ));
        }
        if blocks && !is_initialised {
            break;
        }
    }
    if is_initialised || status["initContainerStatuses"].is_null() {
        facts.extend(
            list(&status["containerStatuses"])
                .iter()
                .flat_map(|it| describe("Container", it, false, now)),
        );
    }
    for gate in list(&pod["spec"]["readinessGates"])
        .iter()
        .map(|gate| text(&gate["conditionType"]))
    {
        facts.extend(
            (condition(pod, gate)["status"] != "True")
                .then(|| format!("It waits for the readiness gate {gate}.")),
        );
    }
    if !is_well {
        facts.extend(warnings(events, now));
    }
    let details = facts
        .into_iter()
        .map(|fact| format!("  {}", fact.trim_end()));
    std::iter::once(format!("{title} {state} on {place}."))
        .chain(details)
        .collect()
}

/// Nothing for a container that is well and always was.
fn describe(role: &str, container: &Value, must_finish: bool, now: Timestamp) -> Vec<String> {
    let (state, who) = (
        &container["state"],
        format!("{role} {}", text(&container["name"])),
    );
    let present = if state["waiting"].is_object() {
        Some(format!("waits: {}", reason(&state["waiting"])))
    } else if state["terminated"].is_object() {
        Some(ending(&state["terminated"], now))
    } else if must_finish {
        Some("is still running.".into())
    } else if container["started"] == false {
        Some("runs, but hasn't passed its startup probe.".into())
    } else {
        (container["ready"] == false).then(|| "runs, but doesn't pass its readiness probe.".into())
    };
    let last = &container["lastState"]["terminated"];
    let past =
        last.is_object().then(
            || match container["restartCount"].as_u64().unwrap_or_default() {
                0 => ending(last, now),
                1 => format!("has restarted once. It {}", ending(last, now)),
                count => format!("has restarted {count} times. It last {}", ending(last, now)),
            },
        );
    present
        .into_iter()
        .chain(past)
        .map(|words| format!("{who} {words}"))
        .collect()
}

fn ending(state: &Value, now: Timestamp) -> String {
    let why = match text(&state["reason"]) {
        "OOMKilled" => "OOMKilled: it ran out of memory".into(),
        _ => reason(state),
    };
    format!(
        "exited with code {}{} ({why})",
        state["exitCode"],
        ago(&state["finishedAt"], now)
    )
}

/// The latest of each reason, newest first. Those from before it had a node are over.
fn warnings(events: &[Value], now: Timestamp) -> Vec<String> {
    let time = |event: &Value| {
        let times = [
            &event["series"]["lastObservedTime"],
            &event["lastTimestamp"],
            &event["eventTime"],
        ];
        times
            .into_iter()
            .find(|time| time.is_string())
            .cloned()
            .unwrap_or_default()
    };
    let mut events: Vec<_> = events
        .iter()
        .filter(|it| it["type"] == "Warning" && it["reason"] != "FailedScheduling")
        .collect();
    events.sort_by_cached_key(|event| std::cmp::Reverse(text(&time(event)).to_owned()));
    let mut seen = std::collections::HashSet::new();
    events.retain(|event| seen.insert(text(&event["reason"])));
    events
        .iter()
        .take(WARNINGS_SHOWN)
        .map(|event| format!("Warning{}: {}", ago(&time(event), now), reason(event)))
        .collect()
}

fn ago(time: &Value, now: Timestamp) -> String {
    let Ok(time) = text(time).parse::<Timestamp>() else {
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
    use serde_json::json;

    use super::*;

    fn lines(spec: Value, status: Value, node: Option<&Value>) -> Vec<String> {
        explain(
            "a/web",
            &json!({"spec": spec, "status": status}),
            node,
            &[],
            "2026-01-01T00:05:00Z".parse().unwrap(),
        )
    }

    #[test]
    fn a_ready_pod_still_tells_of_its_last_restart() {
        let last = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "finishedAt": "2026-01-01T00:00:00Z"}});
        let main = json!({"name": "main", "ready": true, "state": {"running": {}}, "restartCount": 2, "lastState": last});
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [main]});
        let past = "  Container main has restarted 2 times. It last exited with code 137 5m ago \
                    (OOMKilled: it ran out of memory)";
        assert_eq!(
            lines(json!({"nodeName": "n1"}), status, Some(&Value::Null)),
            ["a/web is Ready on n1.", past]
        );
    }

    #[test]
    fn only_the_init_container_that_holds_things_up_is_named() {
        let init = |name, state| json!({"name": name, "state": state});
        let status = json!({
            "initContainerStatuses": [
                init("a", json!({"terminated": {"exitCode": 0}})),
                init("b", json!({"running": {}})),
                init("c", json!({"waiting": {}})),
            ],
            "containerStatuses": [init("main", json!({"waiting": {}}))],
        });
        let expected = [
            "a/web is not Ready on n1.",
            "  The node n1 doesn't exist.",
            "  Init container b is still running.",
        ];
        assert_eq!(lines(json!({"nodeName": "n1"}), status, None), expected);
    }
}
