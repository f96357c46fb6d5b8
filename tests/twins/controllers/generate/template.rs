//! Pod templates and selectors.

use plimsoll_harness::*;
use plimsoll_twins::Dice;
use plimsoll_twins::compare::without_nulls;

use crate::step::HOLD;

pub const COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// A template whose pods have the labels `app=APP` and `tier=web`.
pub fn template(dice: &Dice, app: &str) -> Value {
    let labels = json!({"app": app, "tier": "web", "ipv6": dice.maybe(3, "true")});
    let template = json!({
        "metadata": {"labels": labels, "finalizers": dice.maybe(20, json!([HOLD]))},
        "spec": pod_spec(dice),
    });
    without_nulls(template).with(version(1))
}

/// The fields that make a template one of a few versions. The deletion cost decides between pods of
/// different versions, where upstream would go by their UIDs.
pub fn version(version: u64) -> Value {
    let amounts = [
        json!({}),
        json!({"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"memory": "0.1Gi"}}),
        json!({"limits": {"cpu": "1", "memory": "1G", "example.com/gpu": "1"}}),
        json!({"requests": {"cpu": "1500u", "ephemeral-storage": "1e3"}}),
    ];
    let container = json!({
        "name": "main", "image": format!("app:{version}"),
        "ports": [{"name": "http", "containerPort": 8080 + version / 2}],
        "resources": amounts[version as usize % amounts.len()],
    });
    json!({
        "metadata": {"annotations": {COST: version.to_string()}},
        "spec": {"containers": [container]},
    })
}

/// A merge patch of a workload's spec that sets its template's version.
pub fn new_version(dice: &Dice) -> Value {
    json!({"template": version(dice.between(1..=4))})
}

fn pod_spec(dice: &Dice) -> Value {
    let claim = json!({"spec": super::storage::claim_spec("none", "1Gi")});
    let sidecar = dice.maybe(2, "Always");
    let requests = json!({"requests": {"cpu": "250m", "memory": "1Mi"}});
    json!({
        // The volume for the token would have a random name.
        "automountServiceAccountToken": false,
        "terminationGracePeriodSeconds": dice.maybe_one_of(3, json!([0, 0, 1, 3600])),
        "tolerations": dice.maybe(2, tolerations(dice)),
        "priorityClassName": dice.maybe(8, "high"),
        "subdomain": dice.maybe(4, "svc"),
        "hostname": dice.maybe(8, "host"),
        "volumes": dice.maybe(12, json!([
            {"name": "scratch", "ephemeral": {"volumeClaimTemplate": claim}},
        ])),
        "initContainers": dice.maybe(6, json!([
            {"name": "init", "image": "init", "restartPolicy": sidecar, "resources": requests},
        ])),
    })
}

pub fn tolerations(dice: &Dice) -> Value {
    let seconds = || dice.pick_json(json!([null, 0, 0, -5, 86400]));
    let one = || {
        let key = dice.pick(&[
            "example.com/taint",
            "node.kubernetes.io/not-ready",
            "node.kubernetes.io/unreachable",
        ]);
        dice.pick_json(json!([
            {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds()},
            {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds()},
            {"key": key, "value": "x"},
            {"operator": "Exists"},
            {"operator": "Exists", "effect": "NoSchedule"},
        ]))
    };
    without_nulls(json!([one(), dice.maybe(2, one())]))
}

/// A label selector that matches the template of this app.
pub fn selector(dice: &Dice, app: &str) -> Value {
    dice.pick_json(json!([
        {"matchLabels": {"app": app}},
        {"matchLabels": {"app": app, "tier": "web"}},
        {"matchExpressions": [{"key": "app", "operator": "In", "values": [app, "other"]}]},
        {
            "matchLabels": {"app": app},
            "matchExpressions": [{"key": "spare", "operator": "DoesNotExist"}],
        },
    ]))
}
