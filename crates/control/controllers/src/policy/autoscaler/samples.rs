//! Makes each pod's sample for a metric, from what the metrics APIs say and what the pod requests.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ResourceRequirements;
use plimsoll_config::duration::parse_non_negative;
use plimsoll_model::requests::{ResourceList, is_sidecar, pod_requests};
use plimsoll_model::{PodPhase, Quantity, items};

use super::error::MetricError;
use super::replica_calculator::{PodSample, PodTarget, PodUsage};
use crate::args::AutoscalingFlags;
use crate::cache::{Object, PodSummary};
use crate::views::Time;
use crate::views::horizontal_pod_autoscaler::MetricTarget;
use crate::views::metrics::{MetricValue, PodMetrics};

/// Pods that are being deleted or have failed have no part in any metric.
fn is_sampled(pod: &Object) -> bool {
    !pod.is_being_deleted() && pod.pod().phase != PodPhase::Failed
}

fn sampled(pods: &[Rc<Object>]) -> impl Iterator<Item = &Rc<Object>> {
    pods.iter().filter(|pod| is_sampled(pod))
}

fn usage_of(pod: &Object, amount: Option<i64>) -> PodUsage {
    if pod.pod().phase == PodPhase::Pending {
        PodUsage::Unready
    } else {
        amount.map_or(PodUsage::Missing, PodUsage::Known)
    }
}

pub fn of_custom_metric(pods: &[Rc<Object>], values: &[MetricValue]) -> Vec<PodSample> {
    let by_pod: HashMap<_, _> = values
        .iter()
        .map(|item| (item.described_object.name.as_str(), item.value.milli()))
        .collect();
    let sample = |pod: &Rc<Object>| PodSample {
        request: 0,
        usage: usage_of(pod, by_pod.get(pod.name()).copied()),
    };
    sampled(pods).map(sample).collect()
}

/// CPU or memory, of a whole pod or of one container.
pub struct ResourceMetric<'a> {
    pub name: &'a str,
    pub container: Option<&'a str>,
    pub target: PodTarget,
}

impl<'a> ResourceMetric<'a> {
    pub fn new(
        name: &'a str,
        container: Option<&'a str>,
        target: &MetricTarget,
    ) -> Result<Self, MetricError> {
        let target = match (target.average_value, target.average_utilization) {
            (Some(value), _) => PodTarget::AverageValue(value.milli()),
            (None, Some(percent)) => PodTarget::Utilization(percent),
            (None, None) => return Err(MetricError::NoResourceTarget),
        };
        Ok(Self {
            name,
            container,
            target,
        })
    }

    pub fn samples(
        &self,
        flags: &AutoscalingFlags,
        pods: &[Rc<Object>],
        metrics: &[PodMetrics],
        now: Time,
    ) -> Result<Vec<PodSample>, MetricError> {
        let by_pod: HashMap<_, _> = metrics
            .iter()
            .map(|metrics| (metrics.metadata.name.as_str(), metrics))
            .collect();
        let mut samples = Vec::new();
        for pod in pods {
            // As upstream, even a pod that has no sample must have the request.
            let request = match self.target {
                PodTarget::Utilization(_) => self.request(pod)?,
                PodTarget::AverageValue(_) => 0,
            };
            if !is_sampled(pod) {
                continue;
            }
            let metrics = by_pod.get(pod.name());
            let mut usage = usage_of(pod, metrics.and_then(|metrics| self.used(metrics)));
            if let (PodUsage::Known(_), Some(metrics)) = (usage, metrics)
                && self.name == "cpu"
                && is_initializing(flags, pod.pod(), metrics, now)
            {
                usage = PodUsage::Unready;
            }
            samples.push(PodSample { request, usage });
        }
        Ok(samples)
    }

    fn covers(&self, container: &str) -> bool {
        self.container.is_none_or(|only| only == container)
    }

    /// `None` if any container has no figure. The sum of the others would pass for a pod that has
    /// little to do.
    fn used(&self, metrics: &PodMetrics) -> Option<i64> {
        let mut sum = None;
        for container in metrics.containers.iter().filter(|it| self.covers(&it.name)) {
            let amount = container.usage.get(self.name)?.milli();
            sum = Some(amount.saturating_add(sum.unwrap_or(0)));
        }
        sum
    }

    /// What the pod or its container requests, in thousandths.
    fn request(&self, pod: &Object) -> Result<i64, MetricError> {
        let spec = &pod.pod().spec;
        let has_pod_requests = requests(&spec.resources).is_some_and(|list| !list.is_empty());
        if self.container.is_none() && has_pod_requests {
            return self.pod_level_request(pod);
        }
        let init_containers = items(&spec.init_containers).iter();
        let sidecars = init_containers.filter(|container| is_sidecar(container));
        let containers = spec.containers.iter().chain(sidecars);
        let mut sum = 0i64;
        for container in containers.filter(|container| self.covers(&container.name)) {
            let amount = requests(&container.resources).and_then(|list| list.get(self.name));
            let amount = amount.ok_or_else(|| MetricError::MissingContainerRequest {
                resource: self.name.into(),
                container: container.name.clone(),
                pod: pod.name().into(),
            })?;
            sum = sum.saturating_add(Quantity::of(amount).milli());
        }
        Ok(sum)
    }

    fn pod_level_request(&self, pod: &Object) -> Result<i64, MetricError> {
        match pod_requests(&pod.pod().spec).get(self.name) {
            ..=0 => Err(MetricError::MissingPodRequest {
                resource: self.name.into(),
                pod: pod.name().into(),
            }),
            // Only CPU is given in thousandths.
            millicores if self.name == "cpu" => Ok(millicores),
            amount => Ok(amount.saturating_mul(1000)),
        }
    }
}

fn requests(resources: &Option<ResourceRequirements>) -> Option<&ResourceList> {
    resources.as_ref()?.requests.as_ref()
}

/// Whether the pod's CPU usage may still be that of its start, and so says nothing of the load.
fn is_initializing(
    flags: &AutoscalingFlags,
    pod: &PodSummary,
    metrics: &PodMetrics,
    now: Time,
) -> bool {
    let after = |time: Time, duration: Duration| {
        time.plus_seconds(duration.as_secs().try_into().unwrap_or(i64::MAX))
    };
    let Some(started) = pod.start_time else {
        return true;
    };
    if now < after(started, flags.warm_up) {
        // A young pod counts once it has been ready for a whole window of measurement.
        let window = parse_non_negative(&metrics.window).unwrap_or_default();
        !pod.is_ready || metrics.timestamp < Some(after(pod.ready_transition_time, window))
    } else {
        // An older pod counts unless it has never been ready.
        !pod.is_ready && pod.ready_transition_time < after(started, flags.readiness_delay)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::cache::resource::PODS;
    use crate::testing::{NOW, extremes, object, view};

    const MEMORY: ResourceMetric = ResourceMetric {
        name: "memory",
        container: None,
        target: PodTarget::Utilization(50),
    };

    #[test]
    fn a_pod_with_a_container_that_has_no_figure_has_none() {
        let used = |second: Value| {
            let containers = json!([{"usage": {"memory": "1"}}, {"usage": second}]);
            MEMORY.used(&view(&json!({"containers": containers})))
        };
        assert_eq!(used(json!({"memory": "2"})), Some(3000));
        assert_eq!(used(json!({})), None);
        assert_eq!(MEMORY.used(&PodMetrics::default()), None);
    }

    #[test]
    fn a_request_of_zero_is_a_request() {
        let request = |second: Value| {
            let containers = [json!({"memory": "1"}), second]
                .map(|requests| json!({"name": "c", "resources": {"requests": requests}}));
            let pod = json!({"metadata": {"name": "p"}, "spec": {"containers": containers}});
            MEMORY.request(&object(PODS, &pod))
        };
        assert_eq!(request(json!({"memory": "0"})).unwrap(), 1000);
        let message = request(json!({})).unwrap_err().to_string();
        assert_eq!(
            message,
            "missing request for memory in container c of Pod p"
        );
    }

    const FLAGS: AutoscalingFlags = AutoscalingFlags {
        period: Duration::MAX,
        stabilization: Duration::MAX,
        tolerance: 0.1,
        warm_up: Duration::MAX,
        readiness_delay: Duration::MAX,
    };

    #[test]
    fn a_failed_pod_without_the_request_stops_the_metric_too() {
        let spec = json!({"containers": [{"name": "c"}]});
        let pod = json!({"metadata": {"name": "p"}, "spec": spec, "status": {"phase": "Failed"}});
        let samples = MEMORY.samples(&FLAGS, &[object(PODS, &pod)], &[], NOW);
        assert!(matches!(
            samples,
            Err(MetricError::MissingContainerRequest { .. })
        ));
    }

    #[test]
    fn extreme_pods_and_metrics_give_a_sample_each() {
        let cpu = ResourceMetric {
            name: "cpu",
            ..MEMORY
        };
        extremes::for_seeds(300, |rng| {
            let pods = extremes::pods(rng);
            let metrics_of = |pod: &Rc<Object>| {
                let container = json!({"usage": {"cpu": extremes::quantity(rng)}});
                view(&json!({
                    "metadata": {"name": pod.name()},
                    "timestamp": extremes::time(rng),
                    "window": "2562047h",
                    "containers": [container, container],
                }))
            };
            let metrics: Vec<_> = pods.iter().map(metrics_of).collect();
            let samples = cpu.samples(&FLAGS, &pods, &metrics, NOW).unwrap();
            assert_eq!(samples.len(), sampled(&pods).count());
            for sample in samples {
                assert!(sample.request >= 0 && !matches!(sample.usage, PodUsage::Known(..0)));
            }
        });
    }
}
