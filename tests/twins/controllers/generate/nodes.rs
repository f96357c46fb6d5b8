//! A history's own nodes, and how they fail.

use super::*;
use crate::nodes::status;

const NAMES: [&str; 3] = ["a", "b", "c"];

pub fn nodes(dice: &Dice) -> Subject {
    let first = NAMES.map(|name| create(node(dice, name)));
    // Each of these takes the manager long to notice, so a history has at most one.
    let slow_fault = std::cell::Cell::new(dice.between(0..=5));
    Subject::new(first.into(), 3, move |dice| {
        let letter = dice.pick(&NAMES);
        let name = format!("{NS}-{letter}");
        let target = named("Node", &name);
        let report = |status| {
            vec![Step::Patch(
                target.clone(),
                "status",
                json!({"status": status}),
            )]
        };
        let trouble = dice.pick(&["MemoryPressure", "DiskPressure", "NetworkUnavailable"]);
        match dice.between(0..=11) {
            0..=2 => patch_spec(&target, json!({"taints": taints(dice)})),
            3 => patch_spec(&target, json!({"unschedulable": dice.one_in(2)})),
            4 => patch(
                &target,
                json!({"metadata": {"labels": {"disk": dice.maybe(2, "ssd")}}}),
            ),
            5 => report(status("True", Some(trouble))),
            6 | 7 => report(status("False", None)),
            8 => report(status("True", None)),
            _ => {
                let (fault, cure) = match slow_fault.replace(u64::MAX) {
                    0 | 1 => (
                        Step::Silence(name.clone(), true),
                        Step::Silence(name, false),
                    ),
                    2 => (Step::Delete(target, json!({})), create(node(dice, letter))),
                    _ => return patch_spec(&target, json!({"taints": null})),
                };
                [vec![fault], pods::progress(dice), vec![cure]].concat()
            }
        }
    })
}

fn node(dice: &Dice, letter: &str) -> Value {
    // Zones are the history's own, since the health of a zone decides on evictions.
    let zone = format!("{NS}-{}", dice.pick(&["east", "east", "west"]));
    let labels = json!({HISTORY_LABEL: NS, "disk": dice.maybe(2, "ssd")});
    crate::nodes::manifest(&format!("{NS}-{letter}"), &zone).metadata(json!({"labels": labels}))
}

fn taints(dice: &Dice) -> Value {
    let effect = dice.pick(&["NoSchedule", "NoExecute", "NoExecute", "PreferNoSchedule"]);
    let key = dice.pick(&[
        "example.com/taint",
        "example.com/taint",
        "node.kubernetes.io/out-of-service",
    ]);
    json!([{"key": key, "value": dice.pick(&["x", "y"]), "effect": effect}])
}
