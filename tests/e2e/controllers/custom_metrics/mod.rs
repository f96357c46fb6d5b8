//! Autoscalers on every type of metric, which come from an aggregated API server of the test's own.
//!
//! The controllers that would create or delete pods are off, so the pods stay as a test wrote them.

mod adapter;
mod case;
pub mod examples;
mod generate;
pub mod twin;

use plimsoll_twins::compare::without_nulls;

use self::adapter::Adapter;
use self::case::Case;
use super::nodes::start_without_a_real_node;
use crate::harness::*;

const FLAGS: [&str; 4] = [
    "--controllers=-deployment,-podgc,-garbagecollector,-resourcequota",
    "--horizontal-pod-autoscaler-sync-period=500ms",
    "--horizontal-pod-autoscaler-downscale-stabilization=0s",
    "--horizontal-pod-autoscaler-cpu-initialization-period=1h",
];
/// A status with this many current replicas hasn't been written since the spec changed.
const NOT_RECONCILED: u64 = 9999;

/// A sandbox without nodes, whose metrics APIs the test answers.
pub struct AdaptedCluster {
    adapter: Adapter,
    sandbox: Sandbox,
}

impl AdaptedCluster {
    pub fn start() -> Self {
        let sandbox = start_without_a_real_node();
        sandbox.kill("scheduler");
        Self {
            adapter: Adapter::start(&sandbox),
            sandbox,
        }
    }

    /// Stops the controllers, and creates what no autoscaler changes.
    fn prepare(&self, cases: &[Case]) -> Namespace<'_> {
        let ns = self.sandbox.namespace();
        self.sandbox.kill("controllers");
        for case in cases {
            case.create_pods(&ns);
            for metric in case.rounds.iter().flat_map(|round| &round.metrics) {
                let url = metric.url.replace("{namespace}", &ns.name);
                self.adapter.answer(&url, metric.answer.clone());
            }
        }
        ns
    }
}

impl std::ops::Deref for AdaptedCluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Fixture for AdaptedCluster {
    fn after_scenario(&self) {
        self.sandbox.after_scenario();
    }
}

/// Plays all cases side by side. Returns each case's outcome in each of its rounds, whose number
/// must be the same in all. The caller starts the controllers in `start`.
fn play(ns: &Namespace, cases: &[Case], start: impl FnOnce()) -> Vec<Vec<Value>> {
    let api = &ns.sandbox.api;
    let autoscalers = autoscalers_in(ns);
    let deployments = ns.collection("apps", "deployments");
    ns.sandbox.kill("controllers");
    remove_workloads(ns);
    for case in cases {
        case.create_deployment(ns);
        api.post(&autoscalers, &case.autoscaler(&case.rounds[0]));
    }
    let scales = api.history(&deployments);
    start();
    let mut outcomes = vec![Vec::new(); cases.len()];
    for round in 0..cases[0].rounds.len() {
        if round > 0 {
            for case in cases {
                change_spec(api, &autoscalers, &case.autoscaler(&case.rounds[round]));
            }
        }
        let settled = api
            .history(&autoscalers)
            .wait_all("every autoscaler to settle", |all| {
                all.iter().all(has_settled)
            });
        let live = api.list(&deployments);
        scales.wait_all("the watch to catch up", |seen| {
            live.iter().all(|deployment| {
                seen.iter()
                    .any(|it| it["metadata"] == deployment["metadata"])
            })
        });
        let scales = scales.versions();
        for (case, outcomes) in cases.iter().zip(&mut outcomes) {
            let autoscaler = settled.iter().find(|it| it.name() == case.name).unwrap();
            outcomes.push(outcome(autoscaler, &scales));
        }
    }
    outcomes
}

fn autoscalers_in(ns: &Namespace) -> String {
    format!(
        "/apis/autoscaling/v2/namespaces/{}/horizontalpodautoscalers",
        ns.name
    )
}

fn remove_workloads(ns: &Namespace) {
    for collection in [autoscalers_in(ns), ns.collection("apps", "deployments")] {
        block_on(ns.sandbox.api.client.delete(&collection, &json!({}))).unwrap();
    }
}

/// An autoscaler has no `observedGeneration`, so its status is marked instead.
fn change_spec(api: &Api, autoscalers: &str, wanted: &Value) {
    let path = format!("{autoscalers}/{}", wanted.name());
    let spec = wanted["spec"].clone().with(json!({"$patch": "replace"}));
    api.patch(&path, &json!({"spec": spec}));
    let mark = json!({"status": {"currentReplicas": NOT_RECONCILED}});
    api.patch(&format!("{path}/status"), &mark);
}

/// Whether its last reconcile changed no scale. The next would then decide the same.
fn has_settled(autoscaler: &Value) -> bool {
    match autoscaler.condition("AbleToScale")["reason"].as_str() {
        Some("FailedGetScale") => true,
        Some("SucceededRescale") | None => false,
        Some(_) => autoscaler["status"]["currentReplicas"] != NOT_RECONCILED,
    }
}

/// Each scale that the target has had so far, and the status without its times and messages.
fn outcome(autoscaler: &Value, deployments: &[Value]) -> Value {
    let own = deployments
        .iter()
        .filter(|it| it.name() == autoscaler.name());
    let mut scales = Vec::from_iter(own.map(|it| &it["spec"]["replicas"]));
    scales.dedup();
    let status = &autoscaler["status"];
    let mut outcome = json!({
        "scales": scales,
        "hasScaled": status["lastScaleTime"].is_string(),
        "currentReplicas": status["currentReplicas"],
        "desiredReplicas": status["desiredReplicas"],
        "currentMetrics": status["currentMetrics"],
    });
    for it in status["conditions"].items() {
        outcome[it["type"].text()] =
            format!("{} {}", it["status"].text(), it["reason"].text()).into();
    }
    without_nulls(outcome)
}
