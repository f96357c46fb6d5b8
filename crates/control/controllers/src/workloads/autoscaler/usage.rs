//! Each pod's sample for a metric, from what the metrics APIs say and what the pod requests.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::ResourceRequirements;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as Text;
use plimsoll_model::requests::{is_sidecar, pod_requests};
use plimsoll_model::{Quantity, items};

use super::replicas::{Sample, Usage};
use crate::args::AutoscalingFlags;
use crate::engine::*;

pub fn milli(quantity: &Value) -> i64 {
    let text = quantity
        .as_str()
        .map_or_else(|| quantity.to_string(), str::to_owned);
    Quantity::of(&Text(text)).milli()
}

/// Those that are being deleted or have failed have no part in any metric.
fn counted(pods: &[Rc<Object>]) -> impl Iterator<Item = &Rc<Object>> {
    pods.iter()
        .filter(|pod| pod.deleted.is_none() && pod.pod().phase != Phase::Failed)
}

fn usage(pod: &Object, amount: Option<i64>) -> Usage {
    if pod.pod().phase == Phase::Pending {
        Usage::Unready
    } else {
        amount.map_or(Usage::Missing, Usage::Known)
    }
}

/// `values` are the MetricValues of a custom metric.
pub fn of_custom_metric(pods: &[Rc<Object>], values: &[Value]) -> Vec<Sample> {
    let by_pod: HashMap<_, _> = values
        .iter()
        .map(|it| (it["describedObject"]["name"].text(), milli(&it["value"])))
        .collect();
    counted(pods)
        .map(|pod| Sample {
            request: 0,
            usage: usage(pod, by_pod.get(pod.name()).copied()),
        })
        .collect()
}

/// CPU or memory, of a whole pod or of one container.
pub struct ResourceMetric<'a> {
    pub name: &'a str,
    pub container: Option<&'a str>,
    pub needs_requests: bool,
}

impl ResourceMetric<'_> {
    /// `readings` are PodMetrics.
    pub fn samples(
        &self,
        flags: &AutoscalingFlags,
        pods: &[Rc<Object>],
        readings: &[Value],
        now: i64,
    ) -> Result<Vec<Sample>, String> {
        let by_pod: HashMap<_, _> = readings
            .iter()
            .map(|it| (it["metadata"]["name"].text(), it))
            .collect();
        let sample = |pod: &Rc<Object>| {
            let reading = by_pod.get(pod.name()).copied().unwrap_or(&Value::Null);
            let usage = match usage(pod, self.used(reading)) {
                Usage::Known(_)
                    if self.name == "cpu" && is_warming_up(flags, pod.pod(), reading, now) =>
                {
                    Usage::Unready
                }
                usage => usage,
            };
            Ok(Sample {
                request: if self.needs_requests {
                    self.request(pod)?
                } else {
                    0
                },
                usage,
            })
        };
        counted(pods).map(sample).collect()
    }

    /// `None` if any container's figure is lacking. The sum of the others would pass for a pod with
    /// little to do.
    fn used(&self, reading: &Value) -> Option<i64> {
        let containers = reading["containers"].items().iter();
        let measured = containers
            .filter(|container| self.container.is_none_or(|name| container["name"] == name));
        let amounts = measured.map(|container| container["usage"].get(self.name).map(milli));
        amounts
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .reduce(i64::saturating_add)
    }

    fn request(&self, pod: &Object) -> Result<i64, String> {
        let shape = &pod.pod().shape;
        let requests =
            |resources: &Option<ResourceRequirements>| resources.as_ref()?.requests.clone();
        if self.container.is_none()
            && requests(&shape.resources).is_some_and(|list| !list.is_empty())
        {
            let amount = Some(pod_requests(shape).get(self.name)).filter(|amount| *amount > 0);
            let amount = amount.ok_or_else(|| {
                format!(
                    "missing pod-level request for {} in Pod {}",
                    self.name,
                    pod.name()
                )
            })?;
            return Ok(if self.name == "cpu" {
                amount
            } else {
                amount.saturating_mul(1000)
            });
        }
        let lasting = shape.containers.iter().chain(
            items(&shape.init_containers)
                .iter()
                .filter(|it| is_sidecar(it)),
        );
        let mut sum = 0i64;
        for container in
            lasting.filter(|container| self.container.is_none_or(|name| container.name == name))
        {
            let Some(amount) =
                requests(&container.resources).and_then(|mut list| list.remove(self.name))
            else {
                return Err(format!(
                    "missing request for {} in container {} of Pod {}",
                    self.name,
                    container.name,
                    pod.name()
                ));
            };
            sum = sum.saturating_add(Quantity::of(&amount).milli());
        }
        Ok(sum)
    }
}

fn is_warming_up(flags: &AutoscalingFlags, pod: &Pod, reading: &Value, now: i64) -> bool {
    let after = |time: i64, span: std::time::Duration| time.saturating_add_unsigned(span.as_secs());
    let Some(started) = pod.started else {
        return true;
    };
    if now < after(started, flags.warm_up) {
        let window = plimsoll_config::duration::parse_non_negative(reading["window"].text())
            .unwrap_or_default();
        !pod.is_ready || reading["timestamp"].time() < Some(after(pod.ready_since, window))
    } else {
        !pod.is_ready && pod.ready_since < after(started, flags.readiness_delay)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::workloads::extremes;

    const MEMORY: ResourceMetric = ResourceMetric {
        name: "memory",
        container: None,
        needs_requests: true,
    };

    #[test]
    fn a_pod_with_a_container_that_has_no_figure_has_none() {
        let reading =
            |second| json!({"containers": [{"usage": {"memory": "1"}}, {"usage": second}]});
        assert_eq!(MEMORY.used(&reading(json!({"memory": "2"}))), Some(3000));
        assert_eq!(
            [MEMORY.used(&reading(json!({}))), MEMORY.used(&json!({}))],
            [None; 2]
        );
    }

    #[test]
    fn a_request_of_zero_is_a_request() {
        let request = |second: Value| {
            let containers = [json!({"memory": "1"}), second]
                .map(|it| json!({"name": "c", "resources": {"requests": it}}));
            MEMORY.request(&Object::fixture(
                PODS,
                &json!({"metadata": {}, "spec": {"containers": containers}}),
            ))
        };
        assert_eq!(request(json!({"memory": "0"})), Ok(1000));
        assert!(
            request(json!({}))
                .unwrap_err()
                .contains("missing request for memory")
        );
    }

    #[test]
    fn extreme_pods_and_readings_give_a_sample_each() {
        let long = Duration::MAX;
        let flags = AutoscalingFlags {
            period: long,
            stabilization: long,
            tolerance: 0.1,
            warm_up: long,
            readiness_delay: long,
        };
        extremes::for_seeds(300, |rng| {
            let pods = extremes::pods(rng);
            let reading = |pod: &Rc<Object>| {
                let container = json!({"usage": {"cpu": extremes::quantity(rng)}});
                let (name, time) = (pod.name(), extremes::time(rng));
                json!({"metadata": {"name": name}, "timestamp": time, "window": "2562047h", "containers": [container, container]})
            };
            let readings: Vec<_> = pods.iter().map(reading).collect();
            let samples = ResourceMetric {
                name: "cpu",
                ..MEMORY
            }
            .samples(&flags, &pods, &readings, 1_800_000_000)
            .unwrap();
            assert_eq!(samples.len(), counted(&pods).count());
            assert!(
                samples
                    .iter()
                    .all(|it| it.request >= 0 && !matches!(it.usage, Usage::Known(..0)))
            );
        });
    }
}
