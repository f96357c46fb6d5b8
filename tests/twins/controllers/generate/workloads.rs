//! Deployments, ReplicaSets, ReplicationControllers, StatefulSets and DaemonSets.

use super::template::{new_version, selector, template, tolerations, version};
use super::*;
use crate::timers::SHORT_DEADLINE;

/// The name of the history's one workload, and the value of its pods' label `app`.
pub const APP: &str = "web";
/// Longer than any run, and shorter than the time since [`crate::pod_events::LONG_AGO`].
const LONG_WHILE: u64 = 1_000_000;

pub fn any(dice: &Dice) -> Subject {
    let replica_set = |dice: &Dice| replicated(dice, "ReplicaSet");
    dice.pick(&[deployment, replica_set, stateful_set, batch::job])(dice)
}

fn workload(dice: &Dice, kind: &str, spec: Value) -> Value {
    let own = json!({"selector": selector(dice, APP), "template": template(dice, APP)});
    let annotations = json!({"annotations": dice.maybe(4, json!({"note": "first"}))});
    let workload = manifest(kind, APP).metadata(maybe_held(dice));
    workload.metadata(annotations).spec(own).spec(spec)
}

fn replicas(dice: &Dice) -> u64 {
    dice.pick(&[0, 1, 1, 2, 2, 3, 3, 4, 5])
}

fn history_limit(dice: &Dice) -> Value {
    dice.maybe_one_of(2, json!([0, 0, 1, 2]))
}

/// The changes that all kinds with revisions have. `again` is made in place of a deleted one.
fn common_change(dice: &Dice, kind: &'static str, again: &Value) -> Vec<Step> {
    let target = &named(kind, APP);
    match dice.between(0..=11) {
        0..=5 => patch_spec(target, new_version(dice)),
        6 => vec![Step::RollBack(kind, APP.into())],
        7 => {
            let mut steps = patch_spec(target, json!({"template": version(dice.between(2..=4))}));
            steps.extend(pods::progress(dice));
            [steps, vec![Step::RollBack(kind, APP.into())]].concat()
        }
        8 => patch_spec(target, json!({"revisionHistoryLimit": dice.between(0..=2)})),
        9 => patch(
            target,
            json!({"metadata": {"annotations": {"note": dice.maybe(2, "b")}}}),
        ),
        10 if kind == "Deployment" => vec![delete(dice, any_of(dice, "ReplicaSet"))],
        10 => vec![delete(dice, any_of(dice, "ControllerRevision"))],
        _ => {
            let spec = if dice.one_in(2) {
                new_version(dice)
            } else {
                json!({})
            };
            replace(dice, target, again.clone().spec(spec))
        }
    }
}

pub fn deployment(dice: &Dice) -> Subject {
    let timing = dice.pick_json(json!([
        {}, {}, {},
        {"progressDeadlineSeconds": SHORT_DEADLINE},
        {"progressDeadlineSeconds": i32::MAX},
        {"minReadySeconds": LONG_WHILE, "progressDeadlineSeconds": 2 * LONG_WHILE},
    ]));
    let spec = json!({
        "replicas": replicas(dice), "strategy": deployment_strategy(dice),
        "revisionHistoryLimit": history_limit(dice), "paused": dice.maybe(12, true),
    });
    let first = workload(dice, "Deployment", spec).spec(timing);
    Subject::new(vec![create(first.clone())], 6, move |dice| {
        let target = &named("Deployment", APP);
        match dice.between(0..=11) {
            0..=2 => patch_spec(target, json!({"replicas": replicas(dice)})),
            3 => patch_spec(target, json!({"paused": true})),
            4 => patch_spec(target, json!({"paused": false})),
            5 => patch_spec(target, json!({"strategy": deployment_strategy(dice)})),
            _ => common_change(dice, "Deployment", &first),
        }
    })
}

fn deployment_strategy(dice: &Dice) -> Value {
    let (surge, unavailable) = dice.pick(&[
        (json!("25%"), json!("25%")),
        (json!(0), json!(1)),
        (json!(1), json!(0)),
        (json!("0%"), json!("10%")),
        (json!("100%"), json!("0%")),
        (json!(2), json!("50%")),
        (json!("300%"), json!(7)),
    ]);
    if dice.one_in(4) {
        return json!({"type": "Recreate", "rollingUpdate": null});
    }
    let limits = json!({"maxSurge": surge, "maxUnavailable": unavailable});
    json!({"type": "RollingUpdate", "rollingUpdate": limits})
}

/// A ReplicaSet or a ReplicationController.
pub fn replicated(dice: &Dice, kind: &'static str) -> Subject {
    let spec = json!({"replicas": replicas(dice), "minReadySeconds": dice.maybe(4, LONG_WHILE)});
    let mut first = workload(dice, kind, spec);
    if kind == "ReplicationController" {
        first["spec"]["selector"] = dice.maybe(2, json!({"app": APP}));
    }
    Subject::new(vec![create(first.clone())], 4, move |dice| {
        let target = &named(kind, APP);
        match dice.between(0..=6) {
            0..=2 => patch_spec(target, json!({"replicas": replicas(dice)})),
            3 => patch_spec(target, new_version(dice)),
            4 => patch_spec(
                target,
                json!({"minReadySeconds": dice.maybe(2, LONG_WHILE)}),
            ),
            _ => replace(dice, target, first.clone()),
        }
    })
}

pub fn stateful_set(dice: &Dice) -> Subject {
    let claim = |name: &str| {
        let labels = dice.maybe(3, json!({"app": "own", "disk": "ssd"}));
        let metadata = json!({"name": name, "labels": labels});
        json!({"metadata": metadata, "spec": storage::claim_spec("none", "1Gi")})
    };
    let claims = json!([claim("data"), dice.maybe(5, claim("scratch"))]);
    let spec = json!({
        "replicas": dice.between(1..=3), "serviceName": dice.maybe(2, "svc"),
        "podManagementPolicy": dice.maybe(2, "Parallel"),
        "updateStrategy": dice.maybe(2, stateful_strategy(dice)),
        "revisionHistoryLimit": history_limit(dice),
        "minReadySeconds": dice.maybe(5, LONG_WHILE),
        "ordinals": dice.maybe(5, json!({"start": dice.pick(&[1, 9])})),
        "volumeClaimTemplates": if dice.one_in(3) { Value::Null } else { claims },
        "persistentVolumeClaimRetentionPolicy": dice.maybe(2, retention(dice)),
    });
    let first = workload(dice, "StatefulSet", spec);
    let mut steps = vec![create(first.clone())];
    steps.extend([pods::run_all(), pods::run_all()]);
    Subject::new(steps, 6, move |dice| {
        let target = &named("StatefulSet", APP);
        let policy = json!({"persistentVolumeClaimRetentionPolicy": retention(dice)});
        match dice.between(0..=12) {
            0..=2 => patch_spec(target, json!({"replicas": dice.between(0..=4)})),
            3 => patch_spec(target, json!({"updateStrategy": stateful_strategy(dice)})),
            4 => patch_spec(target, policy),
            5 => patch_spec(target, json!({"ordinals": {"start": dice.between(0..=2)}})),
            6 => vec![Step::Delete(
                any_of(dice, "PersistentVolumeClaim"),
                json!({}),
            )],
            _ => common_change(dice, "StatefulSet", &first),
        }
    })
}

fn stateful_strategy(dice: &Dice) -> Value {
    dice.pick_json(json!([
        {"type": "OnDelete", "rollingUpdate": null},
        {"type": "RollingUpdate", "rollingUpdate": null},
        {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}},
        {"type": "RollingUpdate", "rollingUpdate": {"partition": dice.between(1..=3)}},
    ]))
}

fn retention(dice: &Dice) -> Value {
    let either = || dice.pick(&["Delete", "Retain"]);
    json!({"whenDeleted": either(), "whenScaled": either()})
}

pub fn daemon_set(dice: &Dice) -> Subject {
    // Without this, it would want a pod on the nodes of every history.
    let on_own_nodes = json!({HISTORY_LABEL: NS, "disk": dice.maybe(4, "ssd")});
    let spec = json!({
        "updateStrategy": dice.maybe(2, daemon_strategy(dice)),
        "revisionHistoryLimit": history_limit(dice),
        "minReadySeconds": dice.maybe(5, LONG_WHILE),
    });
    let pod_spec = json!({"nodeSelector": on_own_nodes, "hostNetwork": dice.maybe(5, true)});
    let first = workload(dice, "DaemonSet", spec).spec(json!({"template": {"spec": pod_spec}}));
    Subject::new(
        vec![create(first.clone()), pods::run_all()],
        6,
        move |dice| {
            let target = &named("DaemonSet", APP);
            // Each version of the template must keep to one set of annotations.
            let edit = |number: u64, spec: Value| {
                let metadata = json!({"annotations": {"edit": number.to_string()}});
                patch_spec(
                    target,
                    json!({"template": {"metadata": metadata, "spec": spec}}),
                )
            };
            let number = dice.between(0..=999_999);
            match dice.between(0..=8) {
                0 | 1 => patch_spec(target, json!({"updateStrategy": daemon_strategy(dice)})),
                2 => edit(
                    number,
                    json!({"nodeSelector": {"disk": dice.maybe(2, "ssd")}}),
                ),
                3 => edit(number, json!({"tolerations": tolerations(dice)})),
                _ => common_change(dice, "DaemonSet", &first),
            }
        },
    )
}

fn daemon_strategy(dice: &Dice) -> Value {
    let amount = dice.pick_json(json!([1, 1, 2, "1%", "50%", "100%"]));
    dice.pick_json(json!([
        {"type": "OnDelete"},
        {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": amount, "maxSurge": 0}},
        {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": amount}},
        {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": amount}},
    ]))
}
