//! Turns the values of one metric into the replicas that it proposes, and its entry in the status.

use std::rc::Rc;

use plimsoll_model::PodPhase;

use super::error::MetricError;
use super::replica_calculator::{self, PodSample, PodTarget, Tolerance};
use super::samples::{self, ResourceMetric};
use crate::cache::Object;
use crate::views::horizontal_pod_autoscaler::{
    ContainerResourceMetricStatus, MetricSource, MetricSourceType, MetricStatus, MetricTarget,
    MetricTargetType, MetricValueStatus, NamedMetricStatus, ObjectMetricSource, ObjectMetricStatus,
    ResourceMetricStatus,
};
use crate::views::metrics::{MetricQuantity, MetricValue};

type Result<T> = std::result::Result<T, MetricError>;

/// What an autoscaler scales.
pub struct Workload<'a> {
    pub pods: &'a [Rc<Object>],
    pub spec_replicas: i64,
    pub status_replicas: i64,
    pub tolerance: Tolerance,
}

#[derive(Debug)]
pub struct Proposal {
    pub replicas: i64,
    /// The metric, as events and conditions name it.
    pub description: String,
    /// Its entry in `status.currentMetrics`.
    pub status: MetricStatus,
}

impl Workload<'_> {
    pub fn by_resource_metric(
        &self,
        metric: &ResourceMetric,
        samples: &[PodSample],
    ) -> Result<Proposal> {
        let (replicas, mut current) = self.by_samples(samples, metric.target)?;
        if metric.name == "memory" {
            current.average_value = current.average_value.map(MetricQuantity::as_memory);
        }
        let name = metric.name.to_owned();
        let measure = match (metric.target, metric.container) {
            (PodTarget::AverageValue(_), _) => "resource",
            (_, None) => "resource utilization (percentage of request)",
            (_, Some(_)) => "container resource utilization (percentage of request)",
        };
        let description = format!("{name} {measure}");
        let status = match metric.container {
            None => MetricStatus {
                r#type: MetricSourceType::Resource,
                resource: Some(ResourceMetricStatus { name, current }),
                ..MetricStatus::default()
            },
            Some(container) => MetricStatus {
                r#type: MetricSourceType::ContainerResource,
                container_resource: Some(ContainerResourceMetricStatus {
                    name,
                    container: container.into(),
                    current,
                }),
                ..MetricStatus::default()
            },
        };
        Ok(Proposal {
            replicas,
            description,
            status,
        })
    }

    pub fn by_pods_metric(
        &self,
        source: &MetricSource,
        values: &[MetricValue],
    ) -> Result<Proposal> {
        let target = source.target.average_value.unwrap_or_default().milli();
        let samples = samples::of_custom_metric(self.pods, values);
        let (replicas, current) = self.by_samples(&samples, PodTarget::AverageValue(target))?;
        let metric = source.metric.clone();
        Ok(Proposal {
            replicas,
            description: format!("pods metric {}", metric.name),
            status: MetricStatus {
                r#type: MetricSourceType::Pods,
                pods: Some(NamedMetricStatus { metric, current }),
                ..MetricStatus::default()
            },
        })
    }

    pub fn by_object_metric(
        &self,
        source: &ObjectMetricSource,
        values: &[MetricValue],
    ) -> Result<Proposal> {
        let [only] = values else {
            return Err(MetricError::NotOneValue);
        };
        let (replicas, current) = match source.target.r#type {
            MetricTargetType::Value => self.by_value(only.value.milli(), &source.target)?,
            MetricTargetType::AverageValue => {
                self.by_value_per_pod(only.value.milli(), &source.target)?
            }
            MetricTargetType::Utilization => return Err(MetricError::InvalidTargetType),
        };
        let object = &source.described_object;
        Ok(Proposal {
            replicas,
            description: format!("{} metric {}", object.kind, source.metric.name),
            status: MetricStatus {
                r#type: MetricSourceType::Object,
                object: Some(ObjectMetricStatus {
                    described_object: object.clone(),
                    metric: source.metric.clone(),
                    current,
                }),
                ..MetricStatus::default()
            },
        })
    }

    pub fn by_external_metric(
        &self,
        source: &MetricSource,
        values: &[MetricValue],
    ) -> Result<Proposal> {
        let amounts = values.iter().map(|item| item.value.milli());
        let sum = amounts.reduce(i64::saturating_add);
        let sum = sum.ok_or(MetricError::NoValues)?;
        let (replicas, current) = if source.target.average_value.is_some() {
            self.by_value_per_pod(sum, &source.target)?
        } else {
            self.by_value(sum, &source.target)?
        };
        let metric = source.metric.clone();
        Ok(Proposal {
            replicas,
            description: format!("external metric {}", metric.name),
            status: MetricStatus {
                r#type: MetricSourceType::External,
                external: Some(NamedMetricStatus { metric, current }),
                ..MetricStatus::default()
            },
        })
    }

    /// The replicas and the current value, for a metric that each pod has.
    fn by_samples(
        &self,
        samples: &[PodSample],
        target: PodTarget,
    ) -> Result<(i64, MetricValueStatus)> {
        let (replicas, usage) =
            replica_calculator::from_pods(self.spec_replicas, samples, target, self.tolerance)
                .ok_or(MetricError::NoReadyPods)?;
        let current = MetricValueStatus {
            average_value: Some(MetricQuantity::from_milli(usage.average)),
            average_utilization: usage.utilization,
            value: None,
        };
        Ok((replicas, current))
    }

    /// The same for one value that is divided among the pods.
    fn by_value_per_pod(
        &self,
        value: i64,
        target: &MetricTarget,
    ) -> Result<(i64, MetricValueStatus)> {
        let field = "averageValue";
        let target = target
            .average_value
            .ok_or(MetricError::NoTarget { field })?;
        let pods = self.status_replicas;
        let replicas =
            replica_calculator::from_value_per_pod(pods, value, target.milli(), self.tolerance);
        let average = (value as f64 / pods.max(1) as f64).ceil() as i64;
        let current = MetricValueStatus {
            average_value: Some(MetricQuantity::from_milli(average)),
            ..MetricValueStatus::default()
        };
        Ok((replicas, current))
    }

    /// The same for one value that is compared with its target as it is.
    fn by_value(&self, value: i64, target: &MetricTarget) -> Result<(i64, MetricValueStatus)> {
        let field = "value";
        let target = target.value.ok_or(MetricError::NoTarget { field })?.milli();
        let is_on_target = self.tolerance.covers(value as f64 / target as f64);
        if self.spec_replicas > 0 && self.pods.is_empty() && !is_on_target {
            return Err(MetricError::NoPods);
        }
        let pods = self.pods.iter().map(|pod| pod.pod());
        let ready = pods
            .filter(|pod| pod.phase == PodPhase::Running && pod.is_ready)
            .count();
        let replicas = replica_calculator::from_value(
            self.spec_replicas,
            ready,
            value,
            target,
            self.tolerance,
        );
        let current = MetricValueStatus {
            value: Some(MetricQuantity::from_milli(value)),
            ..MetricValueStatus::default()
        };
        Ok((replicas, current))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::cache::resource::PODS;
    use crate::testing::{object, view};

    #[test]
    fn each_type_of_metric_proposes_replicas_and_reports_its_value() {
        let status =
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        let pods = ["a", "b"]
            .map(|name| object(PODS, &json!({"metadata": {"name": name}, "status": status})));
        let workload = Workload {
            pods: &pods,
            spec_replicas: 2,
            status_replicas: 2,
            tolerance: Tolerance::new(None, 0.1),
        };
        let values: Vec<MetricValue> = view(&json!([
            {"describedObject": {"name": "a"}, "value": "10"},
            {"describedObject": {"name": "b"}, "value": 30},
        ]));
        let source = |target: Value| json!({"metric": {"name": "load"}, "target": target});
        let average = source(json!({"type": "AverageValue", "averageValue": "5"}));
        let total = source(json!({"type": "Value", "value": "4"}));

        let of_pods = workload.by_pods_metric(&view(&average), &values).unwrap();
        assert_eq!(of_pods.replicas, 8);
        assert_eq!(
            json!(of_pods.status)["pods"]["current"]["averageValue"],
            "20000m"
        );

        let external = workload.by_external_metric(&view(&total), &values).unwrap();
        assert_eq!(external.replicas, 20);
        assert_eq!(
            json!(external.status)["external"]["current"]["value"],
            "40000m"
        );

        let of_object = workload.by_object_metric(&view(&average), &values[1..]);
        assert_eq!(of_object.unwrap().replicas, 6);
        let ambiguous = workload.by_object_metric(&view(&average), &values);
        assert!(matches!(ambiguous, Err(MetricError::NotOneValue)));
        let utilization = source(json!({"type": "Utilization", "value": "4"}));
        let mistyped = workload.by_object_metric(&view(&utilization), &values[1..]);
        assert!(matches!(mistyped, Err(MetricError::InvalidTargetType)));

        let podless = Workload {
            pods: &[],
            ..workload
        };
        let on_target = source(json!({"type": "Value", "value": "40"}));
        let kept = podless.by_external_metric(&view(&on_target), &values);
        assert_eq!(kept.unwrap().replicas, 2);
        let off_target = podless.by_external_metric(&view(&total), &values);
        assert!(matches!(off_target, Err(MetricError::NoPods)));
    }
}
