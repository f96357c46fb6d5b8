//! Reading one entry of `spec.metrics` from its API, and the replicas that it calls for.

use http::Method;
use plimsoll_api::escape;
use plimsoll_model::Quantity;

use super::replicas::{self, Sample, Target, Tolerance};
use super::selector;
use super::usage::{self, ResourceMetric, milli};
use crate::engine::*;

const RESOURCE_API: &str = "/apis/metrics.k8s.io/v1beta1";
const CUSTOM_GROUP: &str = "/apis/custom.metrics.k8s.io";
const EXTERNAL_API: &str = "/apis/external.metrics.k8s.io/v1beta1";

/// What an autoscaler scales.
pub struct Workload<'a> {
    pub cx: &'a Context,
    pub namespace: &'a str,
    pub selector: &'a str,
    pub pods: &'a [Rc<Object>],
    /// The scale's `spec.replicas` and `status.replicas`.
    pub current: i64,
    pub running: i64,
    pub tolerance: Tolerance,
}

pub struct Proposal {
    pub replicas: i64,
    /// The metric, as events name it.
    pub name: String,
    /// Its entry in `status.currentMetrics`.
    pub status: Value,
}

/// The reason of the condition and the event for a metric that can't be read.
pub fn failure_reason(metric: &Value) -> &'static str {
    match metric["type"].text() {
        "Resource" => "FailedGetResourceMetric",
        "ContainerResource" => "FailedGetContainerResourceMetric",
        "Pods" => "FailedGetPodsMetric",
        "Object" => "FailedGetObjectMetric",
        "External" => "FailedGetExternalMetric",
        _ => "InvalidMetricSourceType",
    }
}

impl Workload<'_> {
    pub async fn propose(&self, metric: &Value) -> Result<Proposal, String> {
        let (field, proposal) = match metric["type"].text() {
            "Resource" => ("resource", self.by_resource(&metric["resource"]).await?),
            "ContainerResource" => (
                "containerResource",
                self.by_resource(&metric["containerResource"]).await?,
            ),
            "Pods" => ("pods", self.by_pods(&metric["pods"]).await?),
            "Object" => ("object", self.by_object(&metric["object"]).await?),
            "External" => ("external", self.by_external(&metric["external"]).await?),
            other => return Err(format!("there are no metrics of the type {other:?}")),
        };
        Ok(Proposal {
            status: json!({"type": metric["type"], field: proposal.status}),
            ..proposal
        })
    }

    async fn get(&self, path: &str) -> Result<Value, String> {
        self.cx
            .call(Method::GET, path, &Value::Null)
            .await
            .map_err(|error| format!("can't get metrics: {error}"))
    }

    async fn by_resource(&self, source: &Value) -> Result<Proposal, String> {
        let target = match (
            &source["target"]["averageValue"],
            source["target"]["averageUtilization"].as_i64(),
        ) {
            (Value::Null, Some(percent)) => Target::Utilization(percent),
            (Value::Null, None) => {
                return Err("the target has neither averageValue nor averageUtilization".into());
            }
            (value, _) => Target::AverageValue(milli(value)),
        };
        let (name, container) = (source["name"].text(), source["container"].as_str());
        let metric = ResourceMetric {
            name,
            container,
            needs_requests: matches!(target, Target::Utilization(_)),
        };
        let path = format!(
            "{RESOURCE_API}/namespaces/{}/pods?labelSelector={}",
            escape(self.namespace),
            escape(self.selector)
        );
        let readings = self.get(&path).await?;
        let samples = metric.samples(
            &self.cx.args.autoscaling,
            self.pods,
            readings["items"].items(),
            now(),
        )?;
        let (replicas, current) = self.by_samples(&samples, target)?;
        let described = match (metric.needs_requests, container) {
            (false, _) => format!("{name} resource"),
            (true, None) => format!("{name} resource utilization (percentage of request)"),
            (true, Some(_)) => {
                format!("{name} container resource utilization (percentage of request)")
            }
        };
        Ok(Proposal {
            replicas,
            name: described,
            status: json!({"name": name, "container": container, "current": current}),
        })
    }

    async fn by_pods(&self, source: &Value) -> Result<Proposal, String> {
        let (metric, target) = (
            &source["metric"],
            Target::AverageValue(milli(&source["target"]["averageValue"])),
        );
        let path = self.custom_path("pods/*", metric).await?;
        let values = self
            .get(&format!("{path}&labelSelector={}", escape(self.selector)))
            .await?;
        let (replicas, current) = self.by_samples(
            &usage::of_custom_metric(self.pods, values["items"].items()),
            target,
        )?;
        let name = format!("pods metric {}", metric["name"].text());
        Ok(Proposal {
            replicas,
            name,
            status: json!({"metric": metric, "current": current}),
        })
    }

    async fn by_object(&self, source: &Value) -> Result<Proposal, String> {
        let (metric, object, target) = (
            &source["metric"],
            &source["describedObject"],
            &source["target"],
        );
        let (api_version, kind) = (object["apiVersion"].text(), object["kind"].text());
        let subject = if kind == NAMESPACES.kind && group_of(api_version).is_empty() {
            // Whichever namespace it names, an autoscaler may read only its own.
            "metrics".to_owned()
        } else {
            let resource = self
                .cx
                .store
                .resolve(api_version, kind)
                .await
                .map_err(|error| error.to_string())?;
            let qualified = format!("{}.{}", resource.plural, resource.group());
            format!(
                "{}/{}",
                qualified.trim_end_matches('.'),
                escape(object["name"].text())
            )
        };
        let values = self.get(&self.custom_path(&subject, metric).await?).await?;
        let [value] = values["items"].items() else {
            return Err("the metric hasn't just one value".into());
        };
        let (replicas, current) = self.by_value(
            milli(&value["value"]),
            target,
            target["type"] == "AverageValue",
        )?;
        let name = format!("{kind} metric {}", metric["name"].text());
        Ok(Proposal {
            replicas,
            name,
            status: json!({"metric": metric, "describedObject": object, "current": current}),
        })
    }

    async fn by_external(&self, source: &Value) -> Result<Proposal, String> {
        let (metric, target) = (&source["metric"], &source["target"]);
        let (name, filter) = (metric["name"].text(), selector::format(&metric["selector"]));
        let path = format!(
            "{EXTERNAL_API}/namespaces/{}/{}?labelSelector={}",
            escape(self.namespace),
            escape(name),
            escape(&filter)
        );
        let values = self.get(&path).await?;
        let sum = values["items"]
            .items()
            .iter()
            .map(|item| milli(&item["value"]))
            .reduce(i64::saturating_add);
        let (replicas, current) = self.by_value(
            sum.ok_or("the metric has no values")?,
            target,
            !target["averageValue"].is_null(),
        )?;
        Ok(Proposal {
            replicas,
            name: format!("external metric {name}"),
            status: json!({"metric": metric, "current": current}),
        })
    }

    /// In the version that the metrics' server prefers. Both have the fields that we read.
    async fn custom_path(&self, subject: &str, metric: &Value) -> Result<String, String> {
        let group = self.get(CUSTOM_GROUP).await?;
        let (version, namespace) = (
            escape(group["preferredVersion"]["version"].text()),
            escape(self.namespace),
        );
        let (name, filter) = (
            escape(metric["name"].text()),
            selector::format(&metric["selector"]),
        );
        Ok(format!(
            "{CUSTOM_GROUP}/{version}/namespaces/{namespace}/{subject}/{name}?\
             metricLabelSelector={}",
            escape(&filter)
        ))
    }

    /// The replicas, and the metric's `current` for the status.
    fn by_samples(&self, samples: &[Sample], target: Target) -> Result<(i64, Value), String> {
        let found = replicas::from_pods(self.current, samples, target, self.tolerance);
        let (replicas, load) = found.ok_or("no Ready pod has metrics yet")?;
        Ok((
            replicas,
            json!({"averageValue": Quantity::from_milli(load.average), "averageUtilization": load.utilization}),
        ))
    }

    /// The same for a metric with one value, which `is_shared` among the pods or not.
    fn by_value(
        &self,
        value: i64,
        target: &Value,
        is_shared: bool,
    ) -> Result<(i64, Value), String> {
        let field = if is_shared { "averageValue" } else { "value" };
        let target = milli(
            target
                .get(field)
                .ok_or_else(|| format!("the target has no {field}"))?,
        );
        if is_shared {
            let average =
                Quantity::from_milli((value as f64 / self.running.max(1) as f64).ceil() as i64);
            return Ok((
                replicas::from_shared_value(self.running, value, target, self.tolerance),
                json!({field: average}),
            ));
        }
        if self.current > 0 && self.pods.is_empty() {
            return Err("the target has no pods".into());
        }
        let ready = self
            .pods
            .iter()
            .filter(|pod| pod.pod().phase == Phase::Running && pod.pod().is_ready)
            .count();
        let replicas = replicas::from_value(self.current, ready, value, target, self.tolerance);
        Ok((replicas, json!({field: Quantity::from_milli(value)})))
    }
}
