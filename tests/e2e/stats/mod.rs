//! The statistics and metrics that the agent serves about the node and its pods.

mod ours;

use crate::harness::*;

const MIB: u64 = 1 << 20;
const METRICS: [&str; 4] = [
    "metrics",
    "metrics/resource",
    "metrics/cadvisor",
    "metrics/probes",
];

/// Reads a path of the agent's port through the API server.
#[track_caller]
fn page(sandbox: &Sandbox, path: &str) -> String {
    block_on(
        sandbox
            .api
            .client
            .get_text(&format!("/api/v1/nodes/{NODE}/proxy/{path}")),
    )
    .unwrap()
}

/// The node's part of `/stats/summary`, and a pod's.
#[track_caller]
fn summary(ns: &Namespace, pod: &str, query: &str) -> (Value, Value) {
    let all: Value =
        serde_json::from_str(&page(ns.sandbox, &format!("stats/summary?{query}"))).unwrap();
    let named =
        |found: &&Value| found["podRef"]["namespace"] == ns.name && found["podRef"]["name"] == pod;
    let found = all["pods"]
        .items()
        .iter()
        .find(named)
        .unwrap_or_else(|| panic!("no {pod} in {all}"));
    (all["node"].clone(), found.clone())
}

#[track_caller]
fn number(value: &Value) -> u64 {
    value
        .as_u64()
        .unwrap_or_else(|| panic!("{value} is no number"))
}

/// The value of the one series of `name` that has all these labels, each given as `key="value"`.
#[track_caller]
fn sample(page: &str, name: &str, labels: &[&str]) -> f64 {
    let values = page.lines().filter_map(|line| {
        let rest = line.strip_prefix(name)?;
        let (own, value) = rest
            .strip_prefix('{')
            .map_or(Some(("", rest)), |rest| rest.split_once('}'))?;
        let matches = labels
            .iter()
            .all(|label| own.split(',').any(|own| own == *label));
        value
            .strip_prefix(' ')
            .filter(|_| matches)?
            .split(' ')
            .next()?
            .parse()
            .ok()
    });
    match values.collect::<Vec<f64>>()[..] {
        [value] => value,
        ref values => panic!("{name} with {labels:?} has the values {values:?}"),
    }
}
