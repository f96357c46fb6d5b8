//! ReplicaSets and ReplicationControllers: so many pods of one template.

use tokio::time::Instant;

use super::brakes::Brakes;
use super::{ownership, pod_set, ranking};
use crate::engine::*;

/// Of the pods that nodes rejected, this many stay to be looked at.
const REJECTED_KEPT: usize = 3;
/// A rejection older than this many seconds holds nothing back.
const REJECTION_COUNTS: i64 = 600;
/// A node that hasn't rejected a pod within this many seconds has taken it.
const TRIAL: i64 = 15;
const FAILURE: &str = "ReplicaFailure";

pub fn start(cx: &Rc<Context>) {
    start_for(cx, REPLICA_SETS);
}

pub fn start_legacy(cx: &Rc<Context>) {
    start_for(cx, REPLICATION_CONTROLLERS);
}

fn start_for(cx: &Rc<Context>, resource: &'static Resource) {
    cx.follow(resource);
    cx.follow_owned(PODS, resource);
    cx.read(NODES);
    let brakes = Brakes::default();
    cx.reconcile(resource, async move |cx, set| reconcile(cx, set, &brakes).await);
}

async fn reconcile(cx: &Context, set: &Object, brakes: &Brakes) -> Outcome {
    let (whole, pods) = (set.json(), ownership::claim(cx, set, PODS).await?);
    let (spec, mut status) = (&whole["spec"], whole["status"].clone());
    let outcome = if set.deleted.is_none() { scale(cx, set, spec, &pods, brakes).await } else { Ok(None) };
    match &outcome {
        Ok(None) => status["conditions"].retain(|condition| condition["type"] != FAILURE),
        Ok(Some(why)) => drop(set_condition(&mut status, FAILURE, "True", "PodRejected", why)),
        // With the set's version unchanged, the next try names the same pods.
        Err((_, error)) if error.code().is_none_or(|code| code == 409 || code >= 500) => return Err(error.clone()),
        Err((reason, error)) => drop(set_condition(&mut status, FAILURE, "True", reason, &pod_set::cause(error))),
    }
    let active: Vec<_> =
        ownership::controlled(cx, set, PODS).into_iter().filter(|it| it.is_active() && set.selects(it)).collect();
    let (ready, available) = pod_set::readiness(cx, set, &active, spec["minReadySeconds"].int());
    let has_all_labels = |pod: &&Rc<Object>| {
        spec["template"]["metadata"]["labels"].entries().all(|(key, value)| value == pod.label(key))
    };
    status["replicas"] = json!(active.len());
    status["fullyLabeledReplicas"] = json!(active.iter().filter(has_all_labels).count());
    (status["readyReplicas"], status["availableReplicas"]) = (json!(ready), json!(available));
    status["observedGeneration"] = json!(set.generation);
    cx.put_status(set, whole, status).await?;
    outcome.map(drop).map_err(|(_, error)| error)
}

/// Returns why pods are held back, if they are. An error comes with the condition's reason.
async fn scale(
    cx: &Context,
    set: &Object,
    spec: &Value,
    pods: &[Rc<Object>],
    brakes: &Brakes,
) -> Result<Option<String>, (&'static str, Error)> {
    let (active, wanted): (Vec<_>, _) =
        (pods.iter().filter(|pod| pod.is_active()).cloned().collect(), spec["replicas"].int() as usize);
    let is_rejected =
        |pod: &&Rc<Object>| pod.pod().phase == Phase::Failed && !pod.pod().has_run && pod.deleted.is_none();
    let rejected: Vec<_> = pods.iter().filter(is_rejected).collect();
    let mut doomed = ranking::surplus(cx, &active, active.len().saturating_sub(wanted).min(pod_set::BURST));
    doomed.extend(rejected.iter().rev().skip(REJECTED_KEPT).map(|pod| Rc::clone(pod)));
    pod_set::delete(cx, set, &doomed).await.map_err(|error| ("FailedDelete", error))?;

    let (mut missing, mut held) = (wanted.saturating_sub(active.len()).min(pod_set::BURST), None);
    // After a rejection, one pod at a time tries again, until one that came later runs, or at least isn't rejected.
    let last = rejected.last().filter(|last| now() < last.created + REJECTION_COUNTS);
    let later = |last: &Object| active.iter().filter(|pod| pod.created > last.created).collect::<Vec<_>>();
    match last.filter(|last| !later(last).iter().any(|pod| pod.pod().has_run || now() >= pod.created + TRIAL)) {
        None => brakes.release(&set.uid, ""),
        Some(_) if missing == 0 && active.iter().all(|pod| pod.pod().has_run) => {}
        Some(last) => {
            // Those of one second count as one rejection, as a first batch's are.
            let pause = brakes.pause(&set.uid, "", &last.created.to_string().into(), Instant::now());
            cx.wake_at(
                &set.key,
                later(last).first().map_or(last.created + REJECTION_COUNTS, |pod| pod.created + TRIAL),
            );
            pause.inspect(|pause| cx.wake_in(&set.key, *pause));
            missing = missing.min(usize::from(pause.is_none() && later(last).is_empty()));
            let ending = last.pod().ending();
            held = Some(format!(
                "Pod {} was rejected: {}: {}",
                last.name(),
                ending["reason"].text(),
                ending["message"].text()
            ));
        }
    }
    let new = std::iter::repeat_with(|| pod_set::from_template(set, &spec["template"])).take(missing).collect();
    pod_set::create(cx, set, new).await.map_err(|error| ("FailedCreate", error))?;
    Ok(held)
}
