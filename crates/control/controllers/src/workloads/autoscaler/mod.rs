//! HorizontalPodAutoscalers.

mod metrics;
mod pacing;
mod replicas;
mod selector;
mod usage;

use std::cell::RefCell;
use std::collections::BTreeMap;

use http::Method;
use plimsoll_model::selectors::Selector;

use self::metrics::Workload;
use self::pacing::History;
use self::replicas::Tolerance;
use crate::engine::*;

/// How often a write of the scale is tried while it meets the target's own updates.
const SCALE_TRIES: usize = 5;

/// The condition that turns false, its reason, and the message.
type Failure = (&'static str, &'static str, String);

/// What is kept of each autoscaler between its looks.
#[derive(Default)]
struct Memory {
    histories: RefCell<BTreeMap<Key, History>>,
    /// The pods of its target.
    selectors: RefCell<BTreeMap<Key, Selector>>,
}

impl Memory {
    fn forget(&self, scaler: &Key) {
        self.histories.borrow_mut().remove(scaler);
        self.selectors.borrow_mut().remove(scaler);
    }

    /// Another autoscaler that has some of these pods. The two would undo each other's work.
    fn rival(&self, scaler: &Key, pods: &[Rc<Object>]) -> Option<Key> {
        let selectors = self.selectors.borrow();
        let neighbours = selectors
            .range(scaler.beside("")..)
            .take_while(|(key, _)| key.namespace == scaler.namespace);
        let mut others = neighbours.filter(|(key, _)| *key != scaler);
        others
            .find(|(_, selector)| pods.iter().any(|pod| selector.matches(&pod.labels)))
            .map(|(key, _)| key.clone())
    }
}

pub fn start(cx: &Rc<Context>) {
    let memory = Rc::new(Memory::default());
    let kept = memory.clone();
    cx.on(AUTOSCALERS, move |cx, change| {
        if change.new.is_none() {
            kept.forget(&change.object.key);
        } else if change.alters(|scaler| scaler.json()["spec"].take()) {
            cx.wake(change.object.key.clone());
        }
    });
    cx.read(PODS);
    cx.reconcile(AUTOSCALERS, async move |cx, scaler| {
        cx.wake_in(&scaler.key, cx.args.autoscaling.period);
        let (whole, mut history) = (
            scaler.json(),
            memory
                .histories
                .borrow_mut()
                .remove(&scaler.key)
                .unwrap_or_default(),
        );
        let mut status = whole["status"].clone();
        if let Err((kind, reason, message)) = scale(
            cx,
            scaler,
            &whole["spec"],
            &mut status,
            &mut history,
            &memory,
        )
        .await
        {
            set_condition(&mut status, kind, "False", reason, &message);
            cx.warn(scaler, reason, message);
        }
        memory
            .histories
            .borrow_mut()
            .insert(scaler.key.clone(), history);
        if cx.store.by_uid(scaler.uid.as_str()).is_none() {
            memory.forget(&scaler.key);
        }
        cx.put_status(scaler, whole, status).await
    });
}

async fn scale(
    cx: &Context,
    scaler: &Object,
    spec: &Value,
    status: &mut Value,
    history: &mut History,
    memory: &Memory,
) -> Result<(), Failure> {
    let (target, now) = (&spec["scaleTargetRef"], now());
    let found = async {
        let resource = cx
            .store
            .resolve(target["apiVersion"].text(), target["kind"].text())
            .await?;
        let path = resource.path(&scaler.key.beside(target["name"].text())) + "/scale";
        Ok::<_, Error>((cx.call(Method::GET, &path, &Value::Null).await?, path))
    };
    let (scale, path) = found.await.map_err(|error| {
        (
            "AbleToScale",
            "FailedGetScale",
            format!("can't get the target's scale: {error}"),
        )
    })?;
    let (current, range) = (
        scale["spec"]["replicas"].int(),
        spec["minReplicas"].int_or(1)..=spec["maxReplicas"].int(),
    );
    let within = |replicas: i64| replicas.max(*range.start()).min(*range.end());
    history.begin(current, now);
    status["currentReplicas"] = json!(current);
    let mut ability = (
        "ReadyForNewScale",
        "recommended size matches current size".to_owned(),
    );
    let mut why = String::new();
    let desired = if current == 0 && *range.start() > 0 {
        set_condition(
            status,
            "ScalingActive",
            "False",
            "ScalingDisabled",
            "scaling is disabled since the replica count of the target is zero",
        );
        0
    } else if !range.contains(&current) {
        let bound = if current > *range.end() {
            "above Spec.MaxReplicas"
        } else {
            "below Spec.MinReplicas"
        };
        why = format!("Current number of replicas {bound}");
        within(current)
    } else {
        let (wanted, metric) = recommend(cx, scaler, spec, &scale, status, memory).await?;
        why = if wanted > current {
            format!("{metric} above target")
        } else {
            "All metrics below target".into()
        };
        set_condition(
            status,
            "ScalingActive",
            "True",
            "ValidMetricFound",
            &format!("a replica count was calculated from {metric}"),
        );
        let stable = history.stabilise(
            &spec["behavior"],
            cx.args.autoscaling.stabilization.as_secs() as i64,
            current,
            wanted,
            now,
        );
        if stable != wanted {
            let reason = if stable > wanted {
                "ScaleDownStabilized"
            } else {
                "ScaleUpStabilized"
            };
            ability = (
                reason,
                "recent recommendations differ from the present one, and still hold".into(),
            );
        }
        let paced = history.pace(&spec["behavior"], current, stable, now);
        let (state, reason, message) = match within(paced) {
            desired if desired == stable => (
                "False",
                "DesiredWithinRange",
                "the desired count is within the acceptable range",
            ),
            desired if desired == *range.end() => (
                "True",
                "TooManyReplicas",
                "the desired count is more than the maximum",
            ),
            desired if desired == *range.start() && stable < desired => (
                "True",
                "TooFewReplicas",
                "the desired count is less than the minimum",
            ),
            _ => (
                "True",
                if stable > current {
                    "ScaleUpLimit"
                } else {
                    "ScaleDownLimit"
                },
                "the count may not change this fast",
            ),
        };
        set_condition(status, "ScalingLimited", state, reason, message);
        within(paced)
    };
    status["desiredReplicas"] = json!(desired);
    if desired != current {
        write_scale(cx, &path, scale, desired)
            .await
            .map_err(|error| {
                (
                    "AbleToScale",
                    "FailedUpdateScale",
                    format!("can't scale the target: {error}"),
                )
            })?;
        history.record_change(current, desired, now);
        status["lastScaleTime"] = stamp(now);
        ability = (
            "SucceededRescale",
            format!("the target's scale was set to {desired}"),
        );
        cx.note(
            scaler,
            "SuccessfulRescale",
            format!("New size: {desired}; reason: {why}"),
        );
    }
    set_condition(status, "AbleToScale", "True", ability.0, &ability.1);
    Ok(())
}

/// A conflict is tried again, unless it was someone else's change of scale.
async fn write_scale(cx: &Context, path: &str, mut scale: Value, replicas: i64) -> Outcome {
    let (before, mut tries) = (scale["spec"]["replicas"].int(), 1..SCALE_TRIES);
    loop {
        scale["spec"]["replicas"] = json!(replicas);
        match cx.call(Method::PUT, path, &scale).await {
            Err(conflict) if conflict.code() == Some(409) && tries.next().is_some() => {
                scale = cx.call(Method::GET, path, &Value::Null).await?;
                if scale["spec"]["replicas"].int() != before {
                    return Err(conflict);
                }
            }
            answer => return answer.map(drop),
        }
    }
}

/// The most replicas that any metric calls for, and which. While one can't be read, the others may
/// only scale up.
async fn recommend(
    cx: &Context,
    scaler: &Object,
    spec: &Value,
    scale: &Value,
    status: &mut Value,
    memory: &Memory,
) -> Result<(i64, String), Failure> {
    let (selector, namespace) = (scale["status"]["selector"].text(), &*scaler.key.namespace);
    let Some(parsed) = selector::parse(selector) else {
        return Err((
            "ScalingActive",
            "InvalidSelector",
            format!("the target's scale has no valid selector: {selector:?}"),
        ));
    };
    let mut pods = cx.store.within(PODS, namespace);
    pods.retain(|pod| parsed.matches(&pod.labels));
    memory
        .selectors
        .borrow_mut()
        .insert(scaler.key.clone(), parsed);
    if let Some(rival) = memory.rival(&scaler.key, &pods) {
        return Err((
            "ScalingActive",
            "AmbiguousSelector",
            format!("the autoscaler {rival} controls some of the same pods"),
        ));
    }
    let [down, up] =
        ["scaleDown", "scaleUp"].map(|way| match &spec["behavior"][way]["tolerance"] {
            Value::Null => cx.args.autoscaling.tolerance,
            own => usage::milli(own) as f64 / 1000.0,
        });
    let (current, running) = (
        scale["spec"]["replicas"].int(),
        scale["status"]["replicas"].int(),
    );
    let workload = Workload {
        cx,
        namespace,
        selector,
        pods: &pods,
        current,
        running,
        tolerance: Tolerance { down, up },
    };
    let (mut most, mut problem) = (None, None);
    status["currentMetrics"] = json!([]);
    for metric in spec["metrics"].items() {
        match workload.propose(metric).await {
            Ok(proposal) => {
                most = most.max(Some((proposal.replicas, proposal.name)));
                status["currentMetrics"].push(proposal.status);
            }
            Err(why) => {
                problem.get_or_insert(("ScalingActive", metrics::failure_reason(metric), why));
                status["currentMetrics"].push(json!({"type": ""}));
            }
        }
    }
    match (most, problem) {
        (Some(most), None) => Ok(most),
        (Some(most), Some((_, reason, why))) if most.0 >= current => {
            cx.warn(scaler, reason, why);
            Ok(most)
        }
        (_, Some(problem)) => Err(problem),
        (None, None) => Err((
            "ScalingActive",
            "InvalidMetricSourceType",
            "the autoscaler has no metrics".into(),
        )),
    }
}
