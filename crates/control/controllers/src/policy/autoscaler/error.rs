//! Why an autoscaler can't scale. Each error is shown in a condition and in an event.

use crate::cache::Key;
use crate::error::Error;
use crate::views::horizontal_pod_autoscaler::MetricSourceType;

/// The condition that says whether the target's scale can be read and written.
pub const ABLE_TO_SCALE: &str = "AbleToScale";
/// The condition that says whether the metrics give a number of replicas.
pub const SCALING_ACTIVE: &str = "ScalingActive";

#[derive(Debug, thiserror::Error)]
pub enum ScalingError {
    #[error("can't get the target's scale: {0}")]
    GetScale(Error),
    #[error("can't scale the target: {0}")]
    UpdateScale(Error),
    #[error("the target's scale has no valid selector: {0:?}")]
    InvalidSelector(String),
    #[error("the autoscaler {0} controls some of the same pods")]
    AmbiguousSelector(Key),
    #[error("the autoscaler has no metrics")]
    NoMetrics,
    #[error("{1}")]
    Metric(MetricSourceType, MetricError),
}

impl ScalingError {
    /// The condition that this error makes false.
    pub fn condition_type(&self) -> &'static str {
        match self {
            Self::GetScale(_) | Self::UpdateScale(_) => ABLE_TO_SCALE,
            _ => SCALING_ACTIVE,
        }
    }

    /// The reason of its event. Each metric that fails also has an event with [`Self::reason`].
    pub fn event_reason(&self) -> &'static str {
        match self {
            Self::UpdateScale(_) => "FailedRescale",
            Self::InvalidSelector(text) if text.is_empty() => "SelectorRequired",
            Self::NoMetrics | Self::Metric(..) => "FailedComputeMetricsReplicas",
            _ => self.reason(),
        }
    }

    /// The reason of its condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::GetScale(_) => "FailedGetScale",
            Self::UpdateScale(_) => "FailedUpdateScale",
            Self::InvalidSelector(_) => "InvalidSelector",
            Self::AmbiguousSelector(_) => "AmbiguousSelector",
            Self::NoMetrics => "InvalidMetricSourceType",
            Self::Metric(r#type, _) => match r#type {
                MetricSourceType::Resource => "FailedGetResourceMetric",
                MetricSourceType::ContainerResource => "FailedGetContainerResourceMetric",
                MetricSourceType::Pods => "FailedGetPodsMetric",
                MetricSourceType::Object => "FailedGetObjectMetric",
                MetricSourceType::External => "FailedGetExternalMetric",
                MetricSourceType::Other(_) => "InvalidMetricSourceType",
            },
        }
    }
}

/// Why one metric proposes no number of replicas.
#[derive(Debug, thiserror::Error)]
pub enum MetricError {
    #[error("there are no metrics of the type {0:?}")]
    UnknownType(String),
    #[error("can't get the metric {metric} from {api}: {error}")]
    Request {
        metric: String,
        api: &'static str,
        error: Box<Error>,
    },
    #[error("can't get the metric {metric}: no adapter or server is registered for {api}")]
    NoApi { metric: String, api: &'static str },
    /// The kind of the object that an `Object` metric describes can't be found.
    #[error(transparent)]
    Discovery(Error),
    #[error("the target has neither averageValue nor averageUtilization")]
    NoResourceTarget,
    #[error("the target has no {field}")]
    NoTarget { field: &'static str },
    #[error("the target's type is neither Value nor AverageValue")]
    InvalidTargetType,
    #[error("the metric's selector has an invalid key, operator or value")]
    InvalidSelector,
    #[error("the metric hasn't just one value")]
    NotOneValue,
    #[error("the metric has no values")]
    NoValues,
    #[error("no Ready pod has metrics yet")]
    NoReadyPods,
    #[error("the target has no pods")]
    NoPods,
    #[error("missing pod-level request for {resource} in Pod {pod}")]
    MissingPodRequest { resource: String, pod: String },
    #[error("missing request for {resource} in container {container} of Pod {pod}")]
    MissingContainerRequest {
        resource: String,
        container: String,
        pod: String,
    },
}
