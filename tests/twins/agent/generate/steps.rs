//! What is done to a pod once it has come to rest.

use plimsoll_harness::{ObjectExt, Value, json};
use plimsoll_twins::Dice;

use super::container::{self, Role};
use super::{Plan, objects, odd_text};
use crate::images;

pub fn steps(dice: &Dice, pod: &Value, plan: &Plan) -> Vec<Value> {
    let mut steps = Vec::new();
    if pod.to_string().contains("\"late\"") && dice.one_in(2) {
        steps.push(json!({"apply": objects::config_map(dice, "late")}));
        steps.push(json!({"apply": objects::secret(dice, "late")}));
    }
    if !pod["spec"]["readinessGates"].is_null() {
        let status = dice.pick(&["True", "True", "False"]);
        let conditions = json!([{"type": "example.com/gate", "status": status}]);
        steps.push(patch(
            "status",
            json!({"status": {"conditions": conditions}}),
        ));
    }
    let name = || {
        let spec = &pod["spec"];
        let list = if dice.one_in(4) {
            "initContainers"
        } else {
            "containers"
        };
        let list = if spec[list].is_null() {
            "containers"
        } else {
            list
        };
        (list, dice.pick(spec[list].items())["name"].clone())
    };
    match dice.between(1..=20) {
        1 => steps.push(json!({"apply": objects::config_map(dice, "config")})),
        2 => steps.push(json!({"apply": objects::secret(dice, "secret")})),
        3 => {
            let metadata =
                json!({"labels": {"app": "new"}, "annotations": {"note": odd_text(dice)}});
            steps.push(patch("", json!({"metadata": metadata})));
        }
        4..=6 => steps.push(ephemeral_container(dice, name().1, plan)),
        7..=10 => steps.extend(resize(dice, pod, plan)),
        11 => {
            let (list, name) = name();
            let changed = json!([{"name": name, "image": images::WITH_USERS[0]}]);
            steps.push(patch("", json!({"spec": {list: changed}})));
        }
        12 => steps.push(json!({"kill": name().1})),
        // Containers that share the pause process's namespace would die in a race with it.
        // Half of these steps are not taken, since the pod has no container yet.
        13 | 15 if pod["spec"]["shareProcessNamespace"] != true => {
            steps.push(json!({"killSandbox": true}))
        }
        14 => steps.push(patch("", json!({"spec": {"activeDeadlineSeconds": 1}}))),
        _ => {}
    }
    let grace = dice.maybe_one_of(3, json!([0, 1, 4]));
    steps.push(json!({"delete": {"gracePeriodSeconds": grace}}));
    steps
}

fn patch(subresource: &str, patch: Value) -> Value {
    json!({"subresource": subresource, "patch": patch})
}

fn ephemeral_container(dice: &Dice, target: Value, plan: &Plan) -> Value {
    let mut debugger = container::container(dice, "debugger", Role::Ephemeral, plan);
    debugger["targetContainerName"] = dice.maybe(2, target);
    patch(
        "ephemeralcontainers",
        json!({"spec": {"ephemeralContainers": [debugger]}}),
    )
}

/// Changes amounts that the first container has, which keeps the pod's class.
fn resize(dice: &Dice, pod: &Value, plan: &Plan) -> Option<Value> {
    let old = &pod["spec"]["containers"][0]["resources"];
    let (resource, requests, limits) = dice.pick(&[
        ("cpu", ["20m", "70m", "1000"], ["250m", "2", "1000"]),
        ("memory", ["16Mi", "48Mi", "1Pi"], ["56Mi", "200Mi", "1Pi"]),
    ]);
    // The last amounts are more than the node has.
    let choice = dice.pick(&[0, 0, 1, 1, 2]);
    let has = |list: &str| {
        old[list][resource]
            .as_str()
            .is_some_and(|amount| amount != "0")
    };
    let limit = has("limits").then_some(limits[choice]);
    // The API server gives a container with a limit a request too.
    let request = (has("requests") || (limit.is_some() && old["requests"][resource].is_null()))
        .then_some(requests[choice]);
    let new = match (plan.is_guaranteed, resource) {
        (true, "cpu") => ["90m", "160m", "1000"].map(|amount| (Some(amount), Some(amount)))[choice],
        (true, _) => (limit, limit),
        (false, _) => (request, limit),
    };
    if new == (None, None) || !pod["spec"]["resources"].is_null() {
        return None;
    }
    let may_restart = pod["spec"]["restartPolicy"] != "Never";
    let policy = json!([{"resourceName": resource, "restartPolicy": "RestartContainer"}]);
    let container = json!({
        "name": "main",
        "resources": {"requests": {resource: new.0}, "limits": {resource: new.1}},
        "resizePolicy": if may_restart { dice.maybe(3, policy) } else { Value::Null },
    });
    Some(patch(
        "resize",
        json!({"spec": {"containers": [container]}}),
    ))
}
