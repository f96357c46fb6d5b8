//! What an autoscaler's pods use, from `metrics.k8s.io`.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity as Text;
use plimsoll_model::requests::is_sidecar;
use plimsoll_model::{Quantity, Resources, items};

use super::plan::{Sample, Usage};
use crate::args::AutoscalingFlags;
use crate::engine::*;

pub fn milli(quantity: &Value) -> f64 {
    Quantity::of(&Text(quantity.text().into())).milli() as f64
}

/// Each pod's sample for one entry of `spec.metrics`, and the entry for the status. `readings` are PodMetrics.
pub fn measure(
    flags: &AutoscalingFlags,
    metric: &Value,
    pods: &[Rc<Object>],
    readings: &[Value],
) -> Result<(Vec<Sample>, Value), String> {
    let field = match metric["type"].text() {
        "Resource" => "resource",
        "ContainerResource" => "containerResource",
        other => return Err(format!("metrics of the type {other} are not supported")),
    };
    let source = &metric[field];
    let (resource, only, utilisation) =
        (source["name"].text(), source["container"].as_str(), source["target"]["averageUtilization"].as_f64());
    let by_name: std::collections::HashMap<_, _> =
        readings.iter().map(|it| (it["metadata"]["name"].text(), it)).collect();
    let (mut samples, mut used, mut requested, mut known) = (Vec::new(), 0.0, 0.0, 0.0);
    for object in pods.iter().filter(|pod| pod.deleted.is_none() && pod.pod().phase != Phase::Failed) {
        let request = if utilisation.is_some() { request(object, resource, only)? } else { 0.0 };
        let target =
            utilisation.map_or_else(|| milli(&source["target"]["averageValue"]), |share| request * share / 100.0);
        let reading = by_name.get(object.name()).copied().unwrap_or(&Value::Null);
        let containers = reading["containers"].items().iter().filter(|it| only.is_none_or(|name| it["name"] == name));
        let usage = match containers.map(|it| milli(&it["usage"][resource])).reduce(|sum, more| sum + more) {
            _ if object.pod().phase == Phase::Pending => Usage::Unready,
            None => Usage::Missing(request.max(target)),
            Some(_) if resource == "cpu" && is_warming_up(flags, object.pod(), reading) => Usage::Unready,
            Some(usage) => {
                (used, requested, known) = (used + usage, requested + request, known + 1.0);
                Usage::Known(usage)
            }
        };
        samples.push(Sample { target, usage });
    }
    let average = Quantity::from_milli((used / known) as i64);
    let current =
        json!({"averageValue": average, "averageUtilization": utilisation.map(|_| (100.0 * used / requested) as i32)});
    Ok((samples, json!({"type": metric["type"], field: {"name": resource, "container": only, "current": current}})))
}

/// An entry of `spec.metrics`, as events name it.
pub fn describe(metric: &Value) -> String {
    let (source, kind) = match &metric["resource"] {
        Value::Null => (&metric["containerResource"], "container resource"),
        source => (source, "resource"),
    };
    let share =
        if source["target"]["averageUtilization"].is_null() { "" } else { " utilization (percentage of request)" };
    format!("{} {kind}{share}", source["name"].text())
}

/// In thousandths.
fn request(pod: &Object, resource: &str, only: Option<&str>) -> Result<f64, String> {
    let (shape, scale) = (&pod.pod().shape, if resource == "cpu" { 1.0 } else { 1000.0 });
    let of_pod = Resources::requests(&shape.resources).get(resource);
    if only.is_none() && of_pod > 0 {
        return Ok(of_pod as f64 * scale);
    }
    let lasting = shape.containers.iter().chain(items(&shape.init_containers).iter().filter(|it| is_sidecar(it)));
    let amounts = lasting.filter(|it| only.is_none_or(|name| it.name == name)).map(|container| {
        let amount = Some(Resources::requests(&container.resources).get(resource)).filter(|amount| *amount > 0);
        amount.map(|amount| amount as f64 * scale).ok_or_else(|| {
            format!("missing request for {resource} in container {} of Pod {}", container.name, pod.name())
        })
    });
    amounts.sum()
}

fn is_warming_up(flags: &AutoscalingFlags, pod: &Pod, reading: &Value) -> bool {
    let Some(started) = pod.started else { return true };
    if now() < started + flags.warm_up.as_secs() as i64 {
        let window = plimsoll_config::duration::span(reading["window"].text()).unwrap_or_default().as_secs() as i64;
        !pod.is_ready || reading["timestamp"].time() < Some(pod.ready_since + window)
    } else {
        !pod.is_ready && pod.ready_since < started + flags.readiness_delay.as_secs() as i64
    }
}
