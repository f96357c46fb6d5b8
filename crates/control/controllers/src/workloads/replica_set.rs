//! ReplicaSets and ReplicationControllers: so many pods of one template.

use plimsoll_model::items;
use tokio::time::Instant;

use super::brakes::Brakes;
use super::pace::Pace;
use super::pod_set::Names;
use super::{ownership, pod_set, ranking};
use crate::engine::*;

/// Of the pods that nodes rejected, this many stay to be looked at.
const REJECTED_KEPT: usize = 3;
/// A rejection older than this many seconds holds nothing back.
const REJECTION_COUNTS: i64 = 600;
/// A node that hasn't rejected a pod within this many seconds has taken it.
const TRIAL: i64 = 15;
const FAILURE: &str = "ReplicaFailure";
const ZONE: &str = "topology.kubernetes.io/zone";

pub fn start(cx: &Rc<Context>) {
    start_for(cx, REPLICA_SETS);
}

pub fn start_legacy(cx: &Rc<Context>) {
    start_for(cx, REPLICATION_CONTROLLERS);
}

fn start_for(cx: &Rc<Context>, resource: &'static Resource) {
    let pace = Pace::following(cx, resource);
    pace.follow_pods(cx, resource);
    cx.read(NODES);
    let brakes = Brakes::default();
    cx.reconcile(resource, async move |cx, set| {
        reconcile(cx, set, &brakes, &pace).await
    });
}

async fn reconcile(cx: &Context, set: &Object, brakes: &Brakes, pace: &Pace) -> Outcome {
    // A pod that has ended is never adopted, or it would be deleted with the set.
    let is_member =
        |pod: &Object| set.selects(pod) && (pod.is_active() || pod.is_controlled_by(set));
    let (whole, pods) = (
        set.json(),
        ownership::claim_if(cx, set, PODS, &is_member).await?,
    );
    pace.record(cx, set, pods.len());
    let (spec, mut status) = (&whole["spec"], whole["status"].clone());
    let outcome = if set.deleted.is_none() {
        scale(cx, set, spec, &pods, brakes).await
    } else {
        Ok(None)
    };
    match &outcome {
        Ok(None) => status["conditions"].retain(|condition| condition["type"] != FAILURE),
        Ok(Some(why)) => drop(set_condition(
            &mut status,
            FAILURE,
            "True",
            "PodRejected",
            why,
        )),
        // With the set's version unchanged, the next try names the same pods.
        Err((_, error)) if pod_set::is_uncertain(error) => return Err(error.clone()),
        Err((reason, error)) => drop(set_condition(
            &mut status,
            FAILURE,
            "True",
            reason,
            &pod_set::cause(error),
        )),
    }
    let active: Vec<_> = ownership::controlled(cx, set, PODS)
        .into_iter()
        .filter(|it| it.is_active() && set.selects(it))
        .collect();
    let (ready, available) = pod_set::readiness(cx, set, &active, spec["minReadySeconds"].int());
    let has_all_labels = |pod: &&Rc<Object>| {
        spec["template"]["metadata"]["labels"]
            .entries()
            .all(|(key, value)| value == pod.label(key))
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
    let (active, wanted): (Vec<_>, _) = (
        pods.iter().filter(|pod| pod.is_active()).cloned().collect(),
        spec["replicas"].int() as usize,
    );
    let is_rejected = |pod: &&Rc<Object>| {
        pod.pod().phase == Phase::Failed && !pod.pod().has_run && pod.deleted.is_none()
    };
    let rejected: Vec<_> = pods.iter().filter(is_rejected).collect();
    let mut doomed = surplus(
        cx,
        set,
        &active,
        active.len().saturating_sub(wanted).min(pod_set::BURST),
    );
    doomed.extend(old_rejections(&rejected));
    pod_set::delete(cx, set, &doomed)
        .await
        .map_err(|error| ("FailedDelete", error))?;

    let (mut missing, mut held) = (
        wanted.saturating_sub(active.len()).min(pod_set::BURST),
        None,
    );
    // After a rejection, one pod at a time tries again, until one that came later runs, or at least
    // isn't rejected.
    let last = rejected
        .last()
        .filter(|last| now() < last.created.saturating_add(REJECTION_COUNTS));
    let end_of_trial = |pod: &Object| pod.created.saturating_add(TRIAL);
    let later = |last: &Object| {
        active
            .iter()
            .filter(|pod| pod.created > last.created)
            .collect::<Vec<_>>()
    };
    match last.filter(|last| {
        !later(last)
            .iter()
            .any(|pod| pod.pod().has_run || now() >= end_of_trial(pod))
    }) {
        None => brakes.release(&set.uid, ""),
        Some(_) if missing == 0 && active.iter().all(|pod| pod.pod().has_run) => {}
        Some(last) => {
            // Those of one second count as one rejection, as a first batch's are.
            let pause = brakes.pause(
                &set.uid,
                "",
                &last.created.to_string().into(),
                Instant::now(),
            );
            let forgotten = last.created.saturating_add(REJECTION_COUNTS);
            cx.wake_at(
                &set.key,
                later(last)
                    .first()
                    .map_or(forgotten, |pod| end_of_trial(pod)),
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
    let (mut names, prefix, template) =
        (Names::new(cx, set), pod_set::prefix(set), &spec["template"]);
    let names: Vec<_> = (0..missing).map(|_| names.take(&prefix, "")).collect();
    let create = async |name: &String| {
        pod_set::create(cx, set, pod_set::from_template(set, template, name)).await
    };
    pod_set::in_batches(cx, set, template, &names, create)
        .await
        .map_err(|error| ("FailedCreate", error))?;
    Ok(held)
}

/// The `count` pods to give up. A pod's zone is the domain of its first spread constraint, if it
/// has one.
fn surplus(cx: &Context, set: &Object, active: &[Rc<Object>], count: usize) -> Vec<Rc<Object>> {
    if count == 0 {
        return Vec::new();
    }
    let sibling_sets = set
        .controller()
        .map(|parent| cx.store.dependents(&parent.uid.as_str().into()));
    let sibling_sets = sibling_sets
        .iter()
        .flatten()
        .filter(|other| other.uid != set.uid);
    let mut siblings: Vec<_> = sibling_sets
        .flat_map(|other| ownership::controlled(cx, other, PODS))
        .collect();
    siblings.retain(|pod| pod.is_active());
    let zone_of = |object: &Object| {
        let pod = object.pod();
        let key = items(&pod.shape.topology_spread_constraints)
            .first()
            .map_or(ZONE, |spread| &spread.topology_key);
        cx.store
            .named(NODES, &pod.node)
            .map(|node| node.label(key).to_owned())
            .unwrap_or_default()
    };
    ranking::surplus(active, &siblings, zone_of, count)
}

/// Of the pods that failed without having run, oldest first, those to delete. Only a node's own
/// word counts as a rejection: the status of a pod that was evicted, or lost with its node, may
/// also show no container.
fn old_rejections(failed: &[&Rc<Object>]) -> Vec<Rc<Object>> {
    let is_rejected = |pod: &Object| {
        pod.pod().ending()["message"]
            .text()
            .starts_with("Pod was rejected")
    };
    failed
        .iter()
        .rev()
        .filter(|pod| is_rejected(pod))
        .skip(REJECTED_KEPT)
        .map(|pod| Rc::clone(pod))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pods_that_a_node_rejected_are_cleared_away() {
        let cleared = |message: &str| {
            let whole = json!({"metadata": {}, "status": {"phase": "Failed", "message": message}});
            old_rejections(&[&Object::fixture(PODS, &whole); 5]).len()
        };
        assert_eq!(
            cleared("Pod was rejected: Node didn't have enough resource"),
            2
        );
        assert_eq!(cleared("The node was low on resource: memory."), 0);
    }
}
