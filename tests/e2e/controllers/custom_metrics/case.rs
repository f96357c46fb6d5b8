//! One case: a Deployment with pods whose status the test writes, and what its metrics are.

use jiff::{SignedDuration, Timestamp};

use super::adapter::{CUSTOM, EXTERNAL, RESOURCE};
use crate::controllers::support::unplaced_workload;
use crate::harness::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodState {
    Ready,
    /// It became ready within the last window of measurement.
    JustReady,
    /// It has just started, and isn't ready yet.
    Starting,
    NeverReady,
    NoLongerReady,
    Pending,
    Succeeded,
    Failed,
    Terminating,
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub state: PodState,
    /// It is laid over the pod's spec.
    pub spec: Value,
}

/// An entry of `spec.metrics`, the request that it must lead to, and the answer to that.
#[derive(Clone, Debug)]
pub struct Metric {
    pub spec: Value,
    /// It has `{namespace}` in place of the namespace.
    pub url: String,
    pub answer: Value,
}

/// The autoscaler's spec for a while.
#[derive(Clone, Debug)]
pub struct Round {
    pub metrics: Vec<Metric>,
    /// Its other fields.
    pub spec: Value,
}

#[derive(Clone, Debug)]
pub struct Case {
    /// The name of the autoscaler, and of its Deployment. The pods are `NAME-0` and so on.
    pub name: String,
    /// `None` if there is no Deployment.
    pub replicas: Option<u64>,
    pub status_replicas: u64,
    pub pods: Vec<Pod>,
    pub rounds: Vec<Round>,
}

/// A selector of a metric's series, and the text that it must be sent as.
pub type Series<'a> = (Value, &'a str);

fn ago(seconds: i64) -> String {
    format!(
        "{:.0}",
        Timestamp::now() - SignedDuration::from_secs(seconds)
    )
}

fn list(api_version: &str, kind: &str, items: Vec<Value>) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {}, "items": items})
}

impl Metric {
    /// `values` has each pod's value, or null for a pod that has none.
    pub fn of_pods(
        case: &str,
        name: &str,
        series: Series,
        target: Value,
        values: &[Value],
    ) -> Self {
        let metric = json!({"name": name, "selector": series.0});
        let known = values.iter().enumerate().filter(|(_, it)| !it.is_null());
        let item = |(index, value)| {
            let pod = json!({"kind": "Pod", "name": format!("{case}-{index}")});
            json!({"describedObject": pod, "metric": {"name": name}, "value": value})
        };
        let query = format!("labelSelector=app={case}&metricLabelSelector={}", series.1);
        Self {
            spec: json!({"type": "Pods", "pods": {"metric": metric, "target": target}}),
            url: format!("/apis/{CUSTOM}/namespaces/{{namespace}}/pods/*/{name}?{query}"),
            answer: list(CUSTOM, "MetricValueList", known.map(item).collect()),
        }
    }

    /// `kind` is `Service`, `Ingress` or `Namespace`.
    pub fn of_object(
        kind: &str,
        name: &str,
        series: Series,
        target: Value,
        values: &[Value],
    ) -> Self {
        let (api_version, subject) = match kind {
            "Service" => ("v1", "services/front"),
            "Ingress" => ("networking.k8s.io/v1", "ingresses.networking.k8s.io/front"),
            _ => ("v1", "metrics"),
        };
        let described = json!({"apiVersion": api_version, "kind": kind, "name": "front"});
        let metric = json!({"name": name, "selector": series.0});
        let source = json!({"describedObject": described, "metric": metric, "target": target});
        let item = |value| json!({"describedObject": described, "value": value});
        let query = format!("metricLabelSelector={}", series.1);
        Self {
            spec: json!({"type": "Object", "object": source}),
            url: format!("/apis/{CUSTOM}/namespaces/{{namespace}}/{subject}/{name}?{query}"),
            answer: list(CUSTOM, "MetricValueList", values.iter().map(item).collect()),
        }
    }

    pub fn external(name: &str, series: Series, target: Value, values: &[Value]) -> Self {
        let metric = json!({"name": name, "selector": series.0});
        let items = values
            .iter()
            .map(|it| json!({"metricName": name, "value": it}));
        let query = format!("labelSelector={}", series.1);
        Self {
            spec: json!({"type": "External", "external": {"metric": metric, "target": target}}),
            url: format!("/apis/{EXTERNAL}/namespaces/{{namespace}}/{name}?{query}"),
            answer: list(EXTERNAL, "ExternalMetricValueList", items.collect()),
        }
    }

    /// `usage` has each pod's `containers`, or null for a pod that has no figures.
    pub fn of_resource(case: &str, spec: Value, usage: &[Value]) -> Self {
        let known = usage.iter().enumerate().filter(|(_, it)| !it.is_null());
        let item = |(index, containers)| {
            json!({
                "metadata": {"name": format!("{case}-{index}")},
                "timestamp": ago(0), "window": "10m", "containers": containers,
            })
        };
        Self {
            spec,
            url: format!("/apis/{RESOURCE}/namespaces/{{namespace}}/pods?labelSelector=app={case}"),
            answer: list(RESOURCE, "PodMetricsList", known.map(item).collect()),
        }
    }
}

impl PodState {
    /// The autoscaler's flags take a pod for young in its first hour.
    fn status(self) -> Value {
        const DAY: i64 = 24 * 3600;
        let (phase, started, ready, changed) = match self {
            Self::Ready | Self::Terminating => ("Running", DAY, "True", DAY - 5),
            Self::JustReady => ("Running", 20, "True", 10),
            Self::Starting => ("Running", 20, "False", 20),
            Self::NeverReady => ("Running", DAY, "False", DAY),
            Self::NoLongerReady => ("Running", DAY, "False", 20),
            Self::Pending => return json!({"phase": "Pending"}),
            Self::Succeeded => ("Succeeded", DAY, "False", 20),
            Self::Failed => ("Failed", DAY, "False", 20),
        };
        let ready = json!({"type": "Ready", "status": ready, "lastTransitionTime": ago(changed)});
        json!({"phase": phase, "startTime": ago(started), "conditions": [ready]})
    }
}

impl Case {
    pub fn create_pods(&self, ns: &Namespace) {
        let api = &ns.sandbox.api;
        for (index, pod) in self.pods.iter().enumerate() {
            let name = format!("{}-{index}", self.name);
            let metadata =
                json!({"labels": {"app": self.name}, "finalizers": ["example.com/keep"]});
            // A pod without a node would be failed by its deletion.
            let spec = json!({"nodeName": "nowhere", "automountServiceAccountToken": false});
            let manifest = idle_pod(&name).metadata(metadata).spec(spec);
            api.post(&ns.path("pods"), &manifest.spec(pod.spec.clone()));
            let path = ns.path(&format!("pods/{name}"));
            let status = json!({"status": pod.state.status()});
            api.patch(&format!("{path}/status"), &status);
            if pod.state == PodState::Terminating {
                block_on(api.client.delete(&path, &json!({}))).unwrap();
            }
        }
    }

    pub fn create_deployment(&self, ns: &Namespace) {
        let Some(replicas) = self.replicas else {
            return;
        };
        let deployments = ns.collection("apps", "deployments");
        let deployment = unplaced_workload("Deployment", &self.name, json!({"replicas": replicas}));
        ns.sandbox.api.post(&deployments, &deployment);
        let status = json!({"status": {"replicas": self.status_replicas}});
        let path = format!("{deployments}/{}/status", self.name);
        ns.sandbox.api.patch(&path, &status);
    }

    pub fn autoscaler(&self, round: &Round) -> Value {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": self.name});
        let metrics = Vec::from_iter(round.metrics.iter().map(|metric| &metric.spec));
        object("HorizontalPodAutoscaler", &self.name)
            .with(json!({"apiVersion": "autoscaling/v2"}))
            .spec(json!({"scaleTargetRef": target, "maxReplicas": 20, "metrics": metrics}))
            .spec(round.spec.clone())
    }
}
