//! PodDisruptionBudgets and ResourceQuotas.

use super::template::selector;
use super::workloads::APP;
use super::*;

pub fn disruption_budget(dice: &Dice) -> Subject {
    let selector = dice.pick_json(json!([
        selector(dice, APP), selector(dice, APP), {"matchLabels": {"tier": "web"}}, {}, null,
    ]));
    let policy = dice.maybe_one_of(3, json!(["AlwaysAllow", "IfHealthyBudget"]));
    let spec = json!({"selector": selector, "unhealthyPodEvictionPolicy": policy});
    let first = manifest("PodDisruptionBudget", "budget")
        .spec(spec)
        .spec(limits(dice));
    Subject::new(vec![create(first)], 1, |dice| {
        patch_spec(&named("PodDisruptionBudget", "budget"), limits(dice))
    })
}

fn limits(dice: &Dice) -> Value {
    let amount = dice.pick_json(json!([0, 1, 1, 2, 9, "0%", "34%", "50%", "100%"]));
    dice.pick_json(json!([
        {"minAvailable": amount, "maxUnavailable": null},
        {"minAvailable": amount, "maxUnavailable": null},
        {"minAvailable": null, "maxUnavailable": amount},
        {"minAvailable": null, "maxUnavailable": amount},
        {"minAvailable": null, "maxUnavailable": null},
    ]))
}

pub fn quota(dice: &Dice) -> Subject {
    let target = named("ResourceQuota", "quota");
    if dice.one_in(4) {
        return tight_quota(dice, target);
    }
    let by_class = |operator, values| {
        let expression =
            json!({"scopeName": "PriorityClass", "operator": operator, "values": values});
        json!({"scopeSelector": {"matchExpressions": [expression]}})
    };
    let scope = dice.pick_json(json!([
        {}, {}, {}, {},
        {"scopes": [dice.pick(&["NotBestEffort", "Terminating", "NotTerminating"])]},
        by_class("In", json!(["high"])),
        by_class("NotIn", json!(["high"])),
        by_class("Exists", Value::Null),
    ]));
    let is_scoped = scope != json!({});
    let spec = scope.with(json!({"hard": roomy_limits(dice, is_scoped)}));
    Subject::new(
        vec![create(manifest("ResourceQuota", "quota").spec(spec))],
        1,
        move |dice| patch_spec(&target, json!({"hard": roomy_limits(dice, is_scoped)})),
    )
}

/// Limits that count much and refuse nothing. One on CPU or memory would refuse the pods that ask
/// for none.
fn roomy_limits(dice: &Dice, is_scoped: bool) -> Value {
    let names = [
        "count/pods",
        "requests.example.com/gpu",
        "requests.ephemeral-storage",
        "services",
        "services.nodeports",
        "persistentvolumeclaims",
        "requests.storage",
        "none.storageclass.storage.k8s.io/requests.storage",
        "count/replicasets.apps",
        "count/jobs.batch",
        "replicationcontrollers",
        "configmaps",
    ];
    let allowed = names.iter().take(if is_scoped { 2 } else { names.len() });
    let limits: Value = allowed.map(|name| (*name, dice.maybe(2, "1Ti"))).collect();
    limits.with(json!({"pods": "100"}))
}

/// A quota that refuses pods.
fn tight_quota(dice: &Dice, target: Target) -> Subject {
    let hard = |dice: &Dice| json!({"hard": {"pods": dice.pick(&["0", "0", "100"])}});
    let first = manifest("ResourceQuota", "quota").metadata(json!({"labels": {"tight": "true"}}));
    Subject::new(vec![create(first.spec(hard(dice)))], 2, move |dice| {
        patch_spec(&target, hard(dice))
    })
}
