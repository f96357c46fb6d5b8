//! Makes a random case from a seed.
//!
//! Each window and period is either zero or longer than a test, so no outcome depends on timing.

use plimsoll_twins::Dice;
use plimsoll_twins::compare::without_nulls;

use super::adapter::failure;
use super::case::PodState::*;
use super::case::{Case, Metric, Pod, Round, Series};
use crate::harness::*;

const ROUNDS: usize = 2;

pub fn case(seed: u64) -> Case {
    let dice = &Dice::new(seed);
    let name = format!("seed-{seed}");
    let count = dice.pick(&[0, 1, 2, 2, 3, 3, 4, 5, 6]);
    let near = || {
        if dice.one_in(4) {
            dice.between(0..=9)
        } else {
            count.max(1)
        }
    };
    let pods = Vec::from_iter((0..count).map(|_| pod(dice)));
    let usage = usage(dice, pods.len());
    let round = |round| {
        let metric = |index| metric(dice, &name, &format!("{name}-{round}-{index}"), &usage);
        Round {
            metrics: (0..dice.pick(&[1, 1, 1, 2, 3])).map(metric).collect(),
            spec: limits(dice),
        }
    };
    Case {
        rounds: (0..ROUNDS).map(round).collect(),
        replicas: (!dice.one_in(40)).then(near),
        // With none, upstream reports an average of a value that it has divided by zero.
        status_replicas: near().max(1),
        pods,
        name,
    }
}

fn pod(dice: &Dice) -> Pod {
    let unusual = [
        JustReady,
        Starting,
        NeverReady,
        NoLongerReady,
        Pending,
        Pending,
        Succeeded,
        Failed,
        Terminating,
    ];
    let requesting = |name| {
        let cpu = dice.pick(&["100m", "100m", "250m", "0"]);
        let requests = (!dice.one_in(30)).then(|| json!({"cpu": cpu, "memory": "1Mi"}));
        container(name, IDLE).with(json!({"resources": {"requests": requests}}))
    };
    let restart_policy = json!({"restartPolicy": dice.maybe(2, "Always")});
    let spec = json!({
        "containers": [requesting("main")],
        "initContainers": [requesting("helper").with(restart_policy)],
        "resources": dice.maybe(10, json!({"requests": {"cpu": "600m"}})),
    });
    Pod {
        state: if dice.one_in(3) {
            dice.pick(&unusual)
        } else {
            Ready
        },
        spec: without_nulls(spec),
    }
}

/// What each pod's containers use.
fn usage(dice: &Dice, pods: usize) -> Vec<Value> {
    let level = dice.pick(&[20, 100, 300]);
    let used = |name| {
        let cpu = format!("{}n", dice.between(0..=level * 1_000_000));
        let memory = format!("{}Ki", dice.between(0..=level * 8));
        let usage = json!({"cpu": (!dice.one_in(30)).then_some(cpu), "memory": memory});
        (!dice.one_in(20)).then(|| json!({"name": name, "usage": usage}))
    };
    let containers = || without_nulls(json!([used("main"), used("helper")]));
    (0..pods)
        .map(|_| json!((!dice.one_in(6)).then(containers)))
        .collect()
}

fn limits(dice: &Dice) -> Value {
    let policy = || {
        let (r#type, value) =
            dice.pick(&[("Pods", 1), ("Pods", 4), ("Percent", 30), ("Percent", 100)]);
        json!({"type": r#type, "value": value, "periodSeconds": 1800})
    };
    let rules = || {
        json!({
            "stabilizationWindowSeconds": dice.pick_json(json!([null, 0, 0, 3600])),
            "selectPolicy": dice.maybe_one_of(2, json!(["Max", "Min", "Min", "Disabled"])),
            "policies": [policy(), dice.maybe(2, policy())],
        })
    };
    let min_replicas = dice.pick(&[1, 1, 1, 2, 3]);
    without_nulls(json!({
        "minReplicas": min_replicas,
        "maxReplicas": min_replicas + dice.pick(&[0, 4, 8, 12, 12]),
        "behavior": dice.maybe(3, json!({"scaleUp": rules(), "scaleDown": rules()})),
    }))
}

fn series(dice: &Dice) -> Series<'static> {
    let requiring = |operator, values: &[&str]| {
        let requirement = json!({"key": "k", "operator": operator, "values": values});
        json!({"matchExpressions": [requirement]})
    };
    dice.pick(&[
        (Value::Null, ""),
        (Value::Null, ""),
        (json!({}), ""),
        (
            json!({"matchLabels": {"a": "1", "example.com/b": ""}}),
            "a=1,example.com/b=",
        ),
        (requiring("NotIn", &["x", "y"]), "k notin (x,y)"),
        (requiring("DoesNotExist", &[]), "!k"),
        (requiring("Exists", &[]), "k"),
        (requiring("In", &[]), "invalid"),
    ])
}

/// Many values lie on or just beside the edges of the tolerance, where rounding matters.
fn value(dice: &Dice, target_milli: u64) -> Value {
    let edges = [0, 500, 899, 900, 901, 1000, 1099, 1100, 1101, 2000, 3000];
    let per_mille = if dice.one_in(2) {
        dice.pick(&edges)
    } else {
        dice.between(0..=3000)
    };
    let sign = if dice.one_in(30) { "-" } else { "" };
    format!("{sign}{}m", target_milli * per_mille / 1000).into()
}

fn metric(dice: &Dice, case: &str, name: &str, usage: &[Value]) -> Metric {
    let milli = dice.pick(&[7, 1000, 10_000, 1_024_000, 3_000_000_000]);
    let average = json!({"type": "AverageValue", "averageValue": format!("{milli}m")});
    let total = json!({"type": "Value", "value": format!("{milli}m")});
    let (target, scale) = dice.pick(&[(&total, 1), (&average, usage.len().max(1) as u64)]);
    let values = |count| Vec::from_iter((0..count).map(|_| value(dice, milli * scale)));
    let mut metric = match dice.between(0..=4) {
        0 | 1 => {
            let common = dice.maybe(2, value(dice, milli));
            let own = || {
                if common.is_null() {
                    value(dice, milli)
                } else {
                    common.clone()
                }
            };
            let values = Vec::from_iter(usage.iter().map(|_| json!((!dice.one_in(5)).then(own))));
            Metric::of_pods(case, name, series(dice), average.clone(), &values)
        }
        2 => {
            let kind = dice.pick(&["Service", "Ingress", "Namespace"]);
            let values = values(dice.pick(&[1, 1, 1, 1, 1, 1, 0, 2]));
            Metric::of_object(kind, name, series(dice), target.clone(), &values)
        }
        3 => {
            let mut values = values(dice.pick(&[1, 1, 1, 2, 3, 0]));
            // Upstream takes a negative sum for an overflow, and scales up as far as it may.
            values.retain(|value| *target == total || !value.text().starts_with('-'));
            Metric::external(name, series(dice), target.clone(), &values)
        }
        _ => return Metric::of_resource(case, resource_spec(dice), usage),
    };
    if dice.one_in(12) {
        metric.answer = failure(dice.pick(&[404, 500]));
    }
    metric
}

fn resource_spec(dice: &Dice) -> Value {
    let (name, value) = dice.pick(&[("cpu", "80m"), ("cpu", "80m"), ("memory", "700Ki")]);
    let percent = dice.pick(&[20, 50, 80, 150]);
    let utilization = json!({"type": "Utilization", "averageUtilization": percent});
    let average = json!({"type": "AverageValue", "averageValue": value});
    let source =
        json!({"name": name, "target": dice.pick(&[&utilization, &utilization, &average])});
    match dice.pick(&["", "", "", "main", "helper"]) {
        "" => json!({"type": "Resource", "resource": source}),
        container => {
            let source = source.with(json!({"container": container}));
            json!({"type": "ContainerResource", "containerResource": source})
        }
    }
}
