//! Cases whose outcome follows from Kubernetes' documented formulas.

use super::adapter::failure;
use super::case::PodState::{self, Failed, NoLongerReady, Pending, Ready, Terminating};
use super::case::{Case, Metric, Pod, Round, Series};
use super::{AdaptedCluster, FLAGS, play, remove_workloads};
use crate::controllers::support::restart_same_controllers;
use crate::harness::*;

const ALL: Series = (Value::Null, "");

fn total(value: u32) -> Value {
    json!({"type": "Value", "value": value})
}

fn average(value: u32) -> Value {
    json!({"type": "AverageValue", "averageValue": value})
}

/// The cases, each with the replicas and the reason of `ScalingActive` that it ends with.
#[derive(Default)]
struct Table(Vec<(Case, u64, &'static str)>);

impl Table {
    /// The Deployment starts with a replica for each pod.
    fn add(&mut self, name: &str, pods: &[PodState], metrics: &[Metric], end: (u64, &'static str)) {
        let spec = json!({});
        let pod = |&state| Pod {
            state,
            spec: spec.clone(),
        };
        let case = Case {
            name: name.into(),
            replicas: Some(pods.len() as u64),
            status_replicas: pods.len() as u64,
            pods: pods.iter().map(pod).collect(),
            rounds: vec![Round {
                metrics: metrics.into(),
                spec,
            }],
        };
        self.0.push((case, end.0, end.1));
    }

    /// Each pod should have a value of 10.
    fn add_of_pods(
        &mut self,
        name: &str,
        pods: &[PodState],
        values: Value,
        end: (u64, &'static str),
    ) {
        let series = (json!({"matchLabels": {"verb": "GET"}}), "verb=GET");
        let metric = Metric::of_pods(name, "requests", series, average(10), values.items());
        self.add(name, pods, &[metric], end);
    }
}

fn table() -> Table {
    let scaled_to = |replicas| (replicas, "ValidMetricFound");
    let mut table = Table::default();
    let (two, four) = (&[Ready; 2], &[Ready; 4]);

    table.add_of_pods("up", two, json!([10, 20]), scaled_to(3));
    table.add_of_pods("down", four, json!([2, 4, 6, "500m"]), scaled_to(2));
    table.add_of_pods("tolerated", two, json!([10, 11]), scaled_to(2));
    table.add_of_pods("missing-up", two, json!([20, null]), scaled_to(2));
    table.add_of_pods(
        "missing-down",
        four,
        json!([1, 1, null, null]),
        scaled_to(3),
    );
    table.add_of_pods("pending", &[Ready, Pending], json!([30, 90]), scaled_to(3));
    let leaving = &[Ready, Failed, Terminating];
    table.add_of_pods("leaving", leaving, json!([10, 90, 90]), scaled_to(3));
    table.add_of_pods("no-values", two, json!([]), (2, "FailedGetPodsMetric"));

    let of =
        |kind, name, target, value| Metric::of_object(kind, name, ALL, target, &[json!(value)]);
    let one_unready = &[Ready, Ready, NoLongerReady];
    let latency = of("Service", "latency", total(100), 200);
    table.add("service", one_unready, &[latency], scaled_to(4));
    let hits = of("Ingress", "hits", average(100), 650);
    table.add("ingress", two, &[hits], scaled_to(7));
    let jobs = of("Namespace", "jobs", average(5), 5);
    table.add("namespace", two, &[jobs], scaled_to(1));
    let twice = Metric::of_object("Service", "twice", ALL, total(1), &[json!(1), json!(1)]);
    table.add("two-values", two, &[twice], (2, "FailedGetObjectMetric"));

    let tiers = json!([{"key": "tier", "operator": "In", "values": ["a", "b"]}]);
    let selector = json!({"matchLabels": {"zone": "z"}, "matchExpressions": tiers});
    let series = (selector, "tier in (a,b),zone=z");
    let queues = Metric::external("queues", series, average(10), &[json!(20), json!(25)]);
    table.add("summed", two, &[queues], scaled_to(5));
    let external = |name, value| Metric::external(name, ALL, total(100), &[json!(value)]);
    let (low, high) = (external("low", 25), external("high", 150));
    let broken = Metric {
        answer: failure(500),
        ..external("broken", 0)
    };
    table.add("highest", four, &[low.clone(), high.clone()], scaled_to(6));
    table.add(
        "up-while-broken",
        four,
        &[broken.clone(), high],
        scaled_to(6),
    );
    let held = (4, "FailedGetExternalMetric");
    table.add("held-while-broken", four, &[low, broken], held);
    let malformed = Metric::external("malformed", ALL, total(1), &[json!("NaN")]);
    table.add("malformed", four, &[malformed], held);
    table
}

pub fn autoscalers_follow_pods_object_and_external_metrics(cluster: &AdaptedCluster) {
    let table = table().0;
    let cases = Vec::from_iter(table.iter().map(|(case, ..)| case.clone()));
    let ns = cluster.prepare(&cases);
    let outcomes = play(&ns, &cases, || restart_same_controllers(cluster, &FLAGS));
    for ((case, replicas, reason), rounds) in table.iter().zip(&outcomes) {
        let (name, outcome) = (&case.name, &rounds[0]);
        let scale = outcome["scales"].items().last().unwrap();
        assert_eq!(scale, replicas, "{name}: {outcome}");
        assert!(
            outcome["ScalingActive"].text().ends_with(reason),
            "{name}: {outcome}"
        );
        assert!(
            outcome["AbleToScale"].text().starts_with("True"),
            "{name}: {outcome}"
        );
    }
    let current = &outcomes[0][0]["currentMetrics"][0]["pods"]["current"];
    assert_eq!(*current, json!({"averageValue": "15"}));
    let reason = "New size: 3; reason: pods metric requests above target";
    ns.event("up", "SuccessfulRescale", reason);
    ns.event("up-while-broken", "FailedGetExternalMetric", "");
    ns.event("held-while-broken", "FailedComputeMetricsReplicas", "");
    remove_workloads(&ns);
}
