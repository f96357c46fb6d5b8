//! PodDisruptionBudgets: how many more of their pods may be evicted.

use std::collections::{HashMap, HashSet};

use http::Method;

use super::pace::Pace;
use crate::engine::*;

/// An eviction that hasn't led to a deletion within this many seconds never will.
const EVICTION_TIMEOUT: i64 = 120;
const SCALED: [&&Resource; 4] = [
    &DEPLOYMENTS,
    &REPLICA_SETS,
    &REPLICATION_CONTROLLERS,
    &STATEFUL_SETS,
];
/// Sets a pod's key apart from a budget's. No name has a slash.
const MARKED: &str = "pod/";

pub fn start(cx: &Rc<Context>) {
    let pace = Pace::following(cx, BUDGETS);
    let for_pods = pace.clone();
    cx.on(PODS, move |cx, change| {
        if change.alters(|pod| {
            (
                pod.labels.clone(),
                pod.owners.clone(),
                pod.deleted,
                pod.pod().is_ready,
            )
        }) {
            let budgets = cx.store.within(BUDGETS, &change.object.key.namespace);
            let covering = budgets
                .iter()
                .filter(|budget| change.versions().any(|pod| budget.selects(pod)));
            // The API server allows evictions by the status, so the loss of a healthy pod can't
            // wait.
            let is_loss = change.old.is_some_and(|pod| is_healthy(pod));
            covering.for_each(|budget| {
                if is_loss {
                    cx.wake(budget.key.clone())
                } else {
                    for_pods.wake(cx, &budget.key)
                }
            });
        }
        if let Some(pod) = change
            .new
            .filter(|pod| pod.is_active() && pod.pod().disrupted_since.is_some())
        {
            cx.wake(pod.key.beside(&format!("{MARKED}{}", pod.name())));
        }
    });
    for resource in SCALED {
        cx.on(resource, |cx, change| {
            if change.alters(|owner| (owner.generation, owner.owners.clone())) {
                cx.wake_all(budgets_over(cx, change.object));
            }
        });
    }
    cx.on(NODES, |cx, change| {
        if change.alters(is_cordoned) {
            cx.store
                .on_node(change.object.name())
                .iter()
                .for_each(|pod| cx.wake_selecting(BUDGETS, pod));
        }
    });
    cx.run(async move |cx, key| {
        match (key.name.strip_prefix(MARKED), cx.store.get(BUDGETS, key)) {
            (Some(name), _) => unmark(cx, key, &key.beside(name)).await,
            (None, Some(budget)) if budget.unreadable().is_none() => {
                reconcile(cx, &budget, &pace).await
            }
            (None, _) => Ok(()),
        }
    });
}

/// The budgets that cover any pod of `owner`, or of its ReplicaSets.
fn budgets_over(cx: &Context, owner: &Object) -> Vec<Rc<Object>> {
    let mut budgets = cx.store.within(BUDGETS, &owner.key.namespace);
    if !budgets.is_empty() {
        let mut pods = cx.store.dependents(&owner.uid);
        let sets = pods
            .iter()
            .filter(|dependent| dependent.resource.is(REPLICA_SETS));
        let of_sets: Vec<_> = sets.flat_map(|set| cx.store.dependents(&set.uid)).collect();
        pods.extend(of_sets);
        pods.retain(|dependent| dependent.resource.is(PODS));
        // Replicas have the same labels, so one stands for all.
        pods.dedup_by_key(|pod| pod.labels.clone());
        budgets.retain(|budget| pods.iter().any(|pod| budget.selects(pod)));
    }
    budgets
}

fn is_cordoned(node: &Object) -> bool {
    node.json()["spec"]["unschedulable"] == true
}

fn is_healthy(pod: &Object) -> bool {
    pod.deleted.is_none() && pod.pod().is_ready
}

/// Takes back the condition of a pod that was about to be deleted, and wasn't.
async fn unmark(cx: &Context, key: &Key, pod: &Key) -> Outcome {
    let Some(pod) = cx.store.get(PODS, pod).filter(|pod| pod.is_active()) else {
        return Ok(());
    };
    match pod
        .pod()
        .disrupted_since
        .map(|since| since.saturating_add(EVICTION_TIMEOUT))
    {
        Some(due) if now() < due => cx.wake_at(key, due),
        Some(_) => {
            let condition = json!({
                "type": "DisruptionTarget", "status": "False", "lastTransitionTime": stamp(now()),
                "reason": null, "message": null,
            });
            // With the version, a new disruption that the cache doesn't show yet keeps its mark.
            let metadata =
                json!({"resourceVersion": (pod.version > 0).then(|| pod.version.to_string())});
            cx.amend(
                &pod,
                "/status",
                json!({"metadata": metadata, "status": {"conditions": [condition]}}),
            )
            .await?;
        }
        None => {}
    }
    Ok(())
}

/// What a budget's percentages are of, and whether it has any pods to protect.
#[derive(Debug, PartialEq)]
enum Basis {
    /// It sets no limit, and allows no eviction.
    Nothing,
    Pods,
    /// The replicas that the pods' controllers want.
    Scale,
}

fn basis(spec: &Value) -> Basis {
    match (&spec["maxUnavailable"], &spec["minAvailable"]) {
        (Value::Null, Value::Null) => Basis::Nothing,
        (Value::Null, Value::Number(_)) => Basis::Pods,
        _ => Basis::Scale,
    }
}

/// How many pods must stay healthy, and how many may be evicted.
fn allowance(spec: &Value, expected: i64, healthy: i64) -> (i64, i64) {
    let desired = match &spec["maxUnavailable"] {
        Value::Null => spec["minAvailable"].share_of(expected, true),
        most => expected
            .saturating_sub(most.share_of(expected, true))
            .max(0),
    };
    (
        desired,
        if expected > 0 {
            healthy.saturating_sub(desired).max(0)
        } else {
            0
        },
    )
}

async fn reconcile(cx: &Context, budget: &Object, pace: &Pace) -> Outcome {
    let (whole, mut pods) = (budget.json(), cx.store.within(PODS, &budget.key.namespace));
    let (spec, mut status) = (&whole["spec"], whole["status"].clone());
    pace.record(cx, budget, pods.len());
    pods.retain(|pod| budget.selects(pod));
    if pods.is_empty() {
        cx.note(budget, "NoPods", "No matching pods found".into());
    }
    let expected = match basis(spec) {
        Basis::Nothing => Ok(0),
        Basis::Pods => Ok(pods.len() as i64),
        Basis::Scale => total_scale(cx, budget, &pods).await,
    };
    let expected = match expected {
        Ok(expected) => expected,
        Err(error) => {
            let message = format!("Failed to calculate the number of expected pods: {error}");
            cx.warn(budget, "CalculateExpectedPodCountFailed", message);
            set_condition(
                &mut status,
                "DisruptionAllowed",
                "False",
                "SyncFailed",
                &error.to_string(),
            );
            status["disruptionsAllowed"] = json!(0);
            return cx.put_status(budget, whole, status).await.and(Err(error));
        }
    };
    let evicted = pending_evictions(cx, budget, &status["disruptedPods"], &pods);
    let (healthy, unwell): (Vec<_>, Vec<_>) = pods
        .iter()
        .partition(|pod| is_healthy(pod) && evicted[pod.name()].is_null());
    let healthy = healthy.len() as i64;
    let (desired, allowed) = allowance(spec, expected, healthy);
    if let Some(held) = (allowed == 0)
        .then(|| on_a_cordoned_node(cx, &pods))
        .flatten()
    {
        let unwell: Vec<_> = unwell.iter().take(3).map(|pod| pod.name()).collect();
        let why = match unwell.is_empty() {
            _ if basis(spec) == Basis::Nothing => {
                "It has neither minAvailable nor maxUnavailable".into()
            }
            true => "It needs every pod that there is".into(),
            false => format!("It waits for {}", unwell.join(", ")),
        };
        let (pod, node) = (held.name(), &held.pod().node);
        let message = format!(
            "Pod {pod} can't leave the cordoned node {node}: {healthy} are healthy and {desired} \
             must be. {why}."
        );
        cx.warn(budget, "BlockingDrain", message);
    }
    let (state, reason) = if allowed > 0 {
        ("True", "SufficientPods")
    } else {
        ("False", "InsufficientPods")
    };
    set_condition(&mut status, "DisruptionAllowed", state, reason, "")["observedGeneration"] =
        json!(budget.generation);
    let status = json!({
        "observedGeneration": budget.generation, "expectedPods": expected, "desiredHealthy": desired, "currentHealthy": healthy,
        "disruptionsAllowed": allowed, "disruptedPods": evicted, "conditions": status["conditions"],
    });
    cx.put_status(budget, whole, status).await
}

/// The API server notes each eviction that it allows, before the pod shows it. Returns the notes
/// that still count.
fn pending_evictions(cx: &Context, budget: &Object, noted: &Value, pods: &[Rc<Object>]) -> Value {
    let mut pending = json!({});
    for pod in pods.iter().filter(|pod| pod.deleted.is_none()) {
        let Some(due) = noted[pod.name()]
            .time()
            .map(|time| time.saturating_add(EVICTION_TIMEOUT))
        else {
            continue;
        };
        if now() < due {
            pending[pod.name()] = noted[pod.name()].clone();
            cx.wake_at(&budget.key, due);
        } else {
            cx.warn(
                pod,
                "NotDeleted",
                format!(
                    "The budget {} allowed its eviction, but it wasn't deleted",
                    budget.key
                ),
            );
        }
    }
    pending
}

fn on_a_cordoned_node<'a>(cx: &Context, pods: &'a [Rc<Object>]) -> Option<&'a Rc<Object>> {
    let mut seen = HashSet::new();
    let mut one_on_each_node = pods
        .iter()
        .filter(|pod| pod.is_active() && seen.insert(&pod.pod().node));
    one_on_each_node.find(|pod| {
        cx.store
            .named(NODES, &pod.pod().node)
            .is_some_and(|node| is_cordoned(&node))
    })
}

/// The sum of the replicas that the pods' controllers want.
async fn total_scale(cx: &Context, budget: &Object, pods: &[Rc<Object>]) -> Result<i64, Error> {
    if pods.iter().any(|pod| pod.controller().is_none()) {
        let message = "Some of its pods have no controller, so only a minAvailable that is a \
                       number can count them.";
        cx.warn(budget, "UnmanagedPods", message.into());
    }
    let owners: HashMap<_, _> = pods
        .iter()
        .filter_map(|pod| pod.controller())
        .map(|owner| (&owner.uid, owner))
        .collect();
    let mut scales = HashMap::new();
    for owner in owners.into_values() {
        let (uid, replicas) = scale_of(cx, &budget.key.beside(&owner.name), owner).await?;
        scales.insert(uid, replicas);
    }
    Ok(scales
        .into_values()
        .fold(0, i64::saturating_add)
        .min(i32::MAX.into()))
}

/// The UID and the replicas of what scales this controller's pods: the controller, or a
/// ReplicaSet's Deployment.
async fn scale_of(cx: &Context, key: &Key, owner: &Owner) -> Result<(String, i64), Error> {
    let cached = |resource: &Resource, owner: &Owner| {
        cx.store
            .get(resource, &key.beside(&owner.name))
            .filter(|found| found.uid.as_str() == owner.uid)
    };
    if let Some(set) = SCALED.iter().find_map(|resource| cached(resource, owner)) {
        let parent = set.controller().filter(|_| set.resource.is(REPLICA_SETS));
        let top = parent
            .and_then(|parent| cached(DEPLOYMENTS, parent))
            .unwrap_or(set);
        return Ok((top.uid.to_string(), top.json()["spec"]["replicas"].int()));
    }
    let path = cx
        .store
        .resolve(&owner.api_version, &owner.kind)
        .await?
        .path(key);
    let scale = cx
        .call(Method::GET, &format!("{path}/scale"), &Value::Null)
        .await?;
    if scale["metadata"]["uid"] != owner.uid {
        return Err(Error::Malformed(format!(
            "the {} {key} that controls some of the pods is gone",
            owner.kind
        )));
    }
    Ok((owner.uid.clone(), scale["spec"]["replicas"].int()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workloads::extremes::{LARGEST, count, for_seeds, pick};

    #[test]
    fn a_budget_without_a_limit_allows_nothing() {
        assert_eq!(basis(&json!({})), Basis::Nothing);
        assert_eq!(allowance(&json!({}), 0, 5), (0, 0));
    }

    #[test]
    fn percentages_round_up() {
        assert_eq!(allowance(&json!({"minAvailable": "50%"}), 7, 7), (4, 3));
        assert_eq!(allowance(&json!({"maxUnavailable": "10%"}), 7, 7), (6, 1));
    }

    #[test]
    fn no_allowance_goes_below_the_pods_that_must_stay() {
        for_seeds(1000, |rng| {
            let limit = if rng.bool() {
                json!(count(rng))
            } else {
                json!(format!("{}%", rng.u8(..=100)))
            };
            let (spec, healthy) = (
                json!({pick(rng, &["minAvailable", "maxUnavailable"]): limit}),
                count(rng),
            );
            let (desired, allowed) = allowance(&spec, count(rng), healthy);
            assert!(
                (0..=LARGEST).contains(&desired) && (allowed == 0 || healthy - allowed == desired),
                "{spec}"
            );
        });
    }
}
