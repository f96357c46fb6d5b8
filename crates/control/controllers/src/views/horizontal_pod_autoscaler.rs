//! The view of a HorizontalPodAutoscaler.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, Serialize};

use super::metrics::MetricQuantity;
use super::{Conditions, Time, kind, view};

kind!(HorizontalPodAutoscaler: autoscaling::v2::HorizontalPodAutoscaler);

view! {
    pub struct HorizontalPodAutoscaler {
        pub spec: AutoscalerSpec,
        pub status: AutoscalerStatus,
    }

    pub struct AutoscalerSpec {
        pub scale_target_ref: CrossVersionObjectReference,
        pub min_replicas: Option<i64>,
        pub max_replicas: i64,
        pub metrics: Vec<MetricSpec>,
        /// Without one, the older and simpler rules hold.
        pub behavior: Option<Behavior>,
    }

    pub struct CrossVersionObjectReference {
        pub api_version: String,
        pub kind: String,
        pub name: String,
    }

    /// Only the source that `type` names is set.
    pub struct MetricSpec {
        pub r#type: MetricSourceType,
        pub resource: ResourceMetricSource,
        pub container_resource: ContainerResourceMetricSource,
        pub pods: MetricSource,
        pub object: ObjectMetricSource,
        pub external: MetricSource,
    }

    pub struct ResourceMetricSource {
        pub name: String,
        pub target: MetricTarget,
    }

    pub struct ContainerResourceMetricSource {
        pub name: String,
        pub container: String,
        pub target: MetricTarget,
    }

    /// The source of a `Pods` or an `External` metric.
    pub struct MetricSource {
        pub metric: MetricIdentifier,
        pub target: MetricTarget,
    }

    pub struct ObjectMetricSource {
        pub described_object: CrossVersionObjectReference,
        pub metric: MetricIdentifier,
        pub target: MetricTarget,
    }

    pub struct MetricIdentifier {
        pub name: String,
        pub selector: Option<LabelSelector>,
    }

    pub struct MetricTarget {
        pub r#type: MetricTargetType,
        pub value: Option<MetricQuantity>,
        pub average_value: Option<MetricQuantity>,
        pub average_utilization: Option<i64>,
    }

    pub struct Behavior {
        pub scale_up: ScalingRules,
        pub scale_down: ScalingRules,
    }

    pub struct ScalingRules {
        pub stabilization_window_seconds: Option<i64>,
        pub select_policy: SelectPolicy,
        pub policies: Vec<ScalingPolicy>,
        pub tolerance: Option<Quantity>,
    }

    pub struct ScalingPolicy {
        pub r#type: ScalingPolicyType,
        pub value: i64,
        pub period_seconds: i64,
    }

    pub struct AutoscalerStatus {
        /// The API server gives an autoscaler a generation only from 1.37.
        pub observed_generation: Option<i64>,
        pub current_replicas: i64,
        pub desired_replicas: i64,
        pub last_scale_time: Option<Time>,
        /// One for each of `spec.metrics`. That of a metric which can't be read is empty.
        pub current_metrics: Vec<MetricStatus>,
        pub conditions: Conditions,
    }

    pub struct MetricStatus {
        pub r#type: MetricSourceType,
        pub resource: Option<ResourceMetricStatus>,
        pub container_resource: Option<ContainerResourceMetricStatus>,
        pub pods: Option<NamedMetricStatus>,
        pub object: Option<ObjectMetricStatus>,
        pub external: Option<NamedMetricStatus>,
    }

    pub struct ResourceMetricStatus {
        pub name: String,
        pub current: MetricValueStatus,
    }

    pub struct ContainerResourceMetricStatus {
        pub name: String,
        pub container: String,
        pub current: MetricValueStatus,
    }

    /// The status of a `Pods` or an `External` metric.
    pub struct NamedMetricStatus {
        pub metric: MetricIdentifier,
        pub current: MetricValueStatus,
    }

    pub struct ObjectMetricStatus {
        pub described_object: CrossVersionObjectReference,
        pub metric: MetricIdentifier,
        pub current: MetricValueStatus,
    }

    pub struct MetricValueStatus {
        pub value: Option<MetricQuantity>,
        pub average_value: Option<MetricQuantity>,
        pub average_utilization: Option<i32>,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MetricSourceType {
    Resource,
    ContainerResource,
    Pods,
    Object,
    External,
    /// A type that a later version adds, or the empty text.
    #[serde(untagged)]
    Other(String),
}

impl Default for MetricSourceType {
    fn default() -> Self {
        Self::Other(String::new())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum MetricTargetType {
    Utilization,
    AverageValue,
    #[default]
    #[serde(other)]
    Value,
}

/// Which of several policies holds: the one that allows the largest change, or the smallest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum SelectPolicy {
    Min,
    Disabled,
    #[default]
    #[serde(other)]
    Max,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ScalingPolicyType {
    Pods,
    #[default]
    #[serde(other)]
    Percent,
}
