//! HorizontalPodAutoscalers, on CPU and memory.

mod plan;
mod usage;

use std::cell::RefCell;
use std::collections::HashMap;

use http::Method;
use plimsoll_api::escape;
use plimsoll_model::Uid;

use self::plan::History;
use crate::engine::*;

/// The condition that turns false, its reason, and the message.
type Failure = (&'static str, &'static str, String);

pub fn start(cx: &Rc<Context>) {
    let histories = Rc::new(RefCell::new(HashMap::<Uid, History>::new()));
    let kept = histories.clone();
    cx.on(AUTOSCALERS, move |cx, change| {
        if change.new.is_none() {
            kept.borrow_mut().remove(&change.object.uid);
        } else if change.alters(|scaler| scaler.json()["spec"].take()) {
            cx.wake(change.object.key.clone());
        }
    });
    cx.read(PODS);
    cx.reconcile(AUTOSCALERS, async move |cx, scaler| {
        cx.wake_in(&scaler.key, cx.args.autoscaling.period);
        let (whole, mut history) = (scaler.json(), histories.borrow_mut().remove(&scaler.uid).unwrap_or_default());
        let mut status = whole["status"].clone();
        if let Err((kind, reason, message)) = scale(cx, scaler, &whole["spec"], &mut status, &mut history).await {
            set_condition(&mut status, kind, "False", reason, &message);
            cx.warn(scaler, reason, message);
        }
        histories.borrow_mut().extend(cx.store.by_uid(scaler.uid.as_str()).map(|_| (scaler.uid.clone(), history)));
        cx.put_status(scaler, whole, status).await
    });
}

async fn scale(
    cx: &Context,
    scaler: &Object,
    spec: &Value,
    status: &mut Value,
    history: &mut History,
) -> Result<(), Failure> {
    let (target, now) = (&spec["scaleTargetRef"], now());
    let found = async {
        let resource = cx.store.resolve(target["apiVersion"].text(), target["kind"].text()).await?;
        let path = resource.path(&scaler.key.beside(target["name"].text())) + "/scale";
        Ok::<_, Error>((cx.call(Method::GET, &path, &Value::Null).await?, path))
    };
    let (mut scale, path) = found
        .await
        .map_err(|error| ("AbleToScale", "FailedGetScale", format!("can't get the target's scale: {error}")))?;
    let (current, range) = (scale["spec"]["replicas"].int(), spec["minReplicas"].int_or(1)..=spec["maxReplicas"].int());
    let within = |replicas: i64| replicas.max(*range.start()).min(*range.end());
    status["currentReplicas"] = json!(current);
    let mut ability = ("ReadyForNewScale", "recommended size matches current size".to_owned());
    let mut why = String::new();
    let desired = if current == 0 {
        set_condition(
            status,
            "ScalingActive",
            "False",
            "ScalingDisabled",
            "scaling is disabled since the replica count of the target is zero",
        );
        0
    } else if !range.contains(&current) {
        let bound = if current > *range.end() { "above Spec.MaxReplicas" } else { "below Spec.MinReplicas" };
        why = format!("Current number of replicas {bound}");
        within(current)
    } else {
        let (wanted, metric) = recommend(cx, scaler, spec, &scale, status).await?;
        why = if wanted > current { format!("{metric} above target") } else { "All metrics below target".into() };
        set_condition(
            status,
            "ScalingActive",
            "True",
            "ValidMetricFound",
            "a replica count was calculated from the metrics",
        );
        let stable = history.stabilise(
            &spec["behavior"],
            cx.args.autoscaling.stabilization.as_secs() as i64,
            current,
            wanted,
            now,
        );
        if stable != wanted {
            let reason = if stable > wanted { "ScaleDownStabilized" } else { "ScaleUpStabilized" };
            ability = (reason, "recent recommendations differ from the present one, and still hold".into());
        }
        let paced = history.pace(&spec["behavior"], current, stable, now);
        let (state, reason, message) = match within(paced) {
            desired if desired == stable => {
                ("False", "DesiredWithinRange", "the desired count is within the acceptable range")
            }
            desired if desired == *range.end() => {
                ("True", "TooManyReplicas", "the desired count is more than the maximum")
            }
            desired if desired == *range.start() && stable < desired => {
                ("True", "TooFewReplicas", "the desired count is less than the minimum")
            }
            _ => (
                "True",
                if stable > current { "ScaleUpLimit" } else { "ScaleDownLimit" },
                "the count may not change this fast",
            ),
        };
        set_condition(status, "ScalingLimited", state, reason, message);
        within(paced)
    };
    status["desiredReplicas"] = json!(desired);
    if desired != current {
        scale["spec"]["replicas"] = json!(desired);
        cx.call(Method::PUT, &path, &scale)
            .await
            .map_err(|error| ("AbleToScale", "FailedUpdateScale", format!("can't scale the target: {error}")))?;
        history.changes.push((now, desired - current));
        status["lastScaleTime"] = stamp(now);
        ability = ("SucceededRescale", format!("the target's scale was set to {desired}"));
        cx.note(scaler, "SuccessfulRescale", format!("New size: {desired}; reason: {why}"));
    }
    set_condition(status, "AbleToScale", "True", ability.0, &ability.1);
    Ok(())
}

/// The most replicas that any metric calls for, and which. While one can't be read, the others may only scale up.
async fn recommend(
    cx: &Context,
    scaler: &Object,
    spec: &Value,
    scale: &Value,
    status: &mut Value,
) -> Result<(i64, String), Failure> {
    let failure = |message: String| ("ScalingActive", "FailedGetResourceMetric", message);
    let (selector, namespace, flags) =
        (scale["status"]["selector"].text(), escape(&scaler.key.namespace), &cx.args.autoscaling);
    if selector.is_empty() {
        return Err(("ScalingActive", "InvalidSelector", "the target's scale has no selector".into()));
    }
    let selected = format!("namespaces/{namespace}/pods?labelSelector={}", escape(selector));
    let listed = cx
        .list_metadata(&format!("/api/v1/{selected}&resourceVersion=0"))
        .await
        .map_err(|error| failure(error.to_string()))?;
    let pods: Vec<_> =
        listed["items"].items().iter().filter_map(|pod| cx.store.by_uid(pod["metadata"]["uid"].text())).collect();
    let readings = cx.call(Method::GET, &format!("/apis/metrics.k8s.io/v1beta1/{selected}"), &Value::Null).await;
    let readings = readings.map_err(|error| failure(format!("can't get metrics: {error}")))?;
    let tolerances = ["scaleDown", "scaleUp"].map(|way| match &spec["behavior"][way]["tolerance"] {
        Value::Null => flags.tolerance,
        own => usage::milli(own) / 1000.0,
    });
    let (current, mut most, mut problem) = (scale["spec"]["replicas"].int(), None, None);
    status["currentMetrics"] = json!([]);
    for metric in spec["metrics"].items() {
        let judged = usage::measure(flags, metric, &pods, readings["items"].items()).and_then(|(samples, shown)| {
            Ok((plan::recommend(current, &samples, tolerances).ok_or("no Ready pod has metrics yet")?, shown))
        });
        match judged {
            Ok((replicas, shown)) => {
                most = most.max(Some((replicas, usage::describe(metric))));
                status["currentMetrics"].push(shown);
            }
            Err(why) => {
                problem.get_or_insert(why);
                status["currentMetrics"].push(json!({"type": ""}));
            }
        }
    }
    most.filter(|(most, _)| problem.is_none() || *most >= current).ok_or_else(|| failure(problem.unwrap_or_default()))
}
