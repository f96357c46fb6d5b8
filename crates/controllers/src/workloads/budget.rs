//! PodDisruptionBudgets: how many more of their pods may be evicted.

use std::collections::HashMap;

use http::Method;

use crate::engine::*;

/// An eviction that hasn't led to a deletion within this many seconds never will.
const EVICTION_TIMEOUT: i64 = 120;
const SCALED: [&&Resource; 4] = [&DEPLOYMENTS, &REPLICA_SETS, &REPLICATION_CONTROLLERS, &STATEFUL_SETS];
/// Sets a pod's key apart from a budget's. No name has a slash.
const MARKED: &str = "pod/";

pub fn start(cx: &Rc<Context>) {
    cx.follow(BUDGETS);
    cx.on(PODS, |cx, change| {
        if change.alters(|pod| (pod.labels.clone(), pod.owners.clone(), pod.deleted, pod.pod().is_ready)) {
            change.versions().for_each(|pod| cx.wake_selecting(BUDGETS, pod));
        }
        if let Some(pod) = change.new.filter(|pod| pod.is_active() && pod.pod().disrupted_since.is_some()) {
            cx.wake(pod.key.beside(&format!("{MARKED}{}", pod.name())));
        }
    });
    for resource in SCALED {
        cx.on(resource, |cx, change| {
            if change.alters(|owner| owner.generation) {
                cx.wake_all(cx.store.within(BUDGETS, &change.object.key.namespace));
            }
        });
    }
    cx.on(NODES, |cx, change| {
        if change.alters(is_cordoned) {
            cx.store.on_node(change.object.name()).iter().for_each(|pod| cx.wake_selecting(BUDGETS, pod));
        }
    });
    cx.run(async |cx, key| match (key.name.strip_prefix(MARKED), cx.store.get(BUDGETS, key)) {
        (Some(name), _) => unmark(cx, key, &key.beside(name)).await,
        (None, Some(budget)) => reconcile(cx, &budget).await,
        (None, None) => Ok(()),
    });
}

fn is_cordoned(node: &Object) -> bool {
    node.json()["spec"]["unschedulable"] == true
}

/// Takes back the condition of a pod that was about to be deleted, and wasn't.
async fn unmark(cx: &Context, key: &Key, pod: &Key) -> Outcome {
    let Some(pod) = cx.store.get(PODS, pod).filter(|pod| pod.is_active()) else { return Ok(()) };
    match pod.pod().disrupted_since.map(|since| since + EVICTION_TIMEOUT) {
        Some(due) if now() < due => cx.wake_at(key, due),
        Some(_) => {
            let condition = json!({"type": "DisruptionTarget", "status": "False", "lastTransitionTime": stamp(now())});
            cx.amend(&pod, "/status", json!({"status": {"conditions": [condition]}})).await?;
        }
        None => {}
    }
    Ok(())
}

async fn reconcile(cx: &Context, budget: &Object) -> Outcome {
    let (whole, mut pods) = (budget.json(), cx.store.within(PODS, &budget.key.namespace));
    let (spec, mut status) = (&whole["spec"], whole["status"].clone());
    pods.retain(|pod| budget.selects(pod));
    let counts_pods = spec["maxUnavailable"].is_null() && !spec["minAvailable"].is_string();
    let expected = match if counts_pods { Ok(pods.len() as i64) } else { expected(cx, budget, &pods).await } {
        Ok(expected) => expected,
        Err(error) => {
            cx.warn(
                budget,
                "CalculateExpectedPodCountFailed",
                format!("Failed to calculate the number of expected pods: {error}"),
            );
            set_condition(&mut status, "DisruptionAllowed", "False", "SyncFailed", &error.to_string());
            status["disruptionsAllowed"] = json!(0);
            return cx.put_status(budget, whole, status).await.and(Err(error));
        }
    };
    let desired = match &spec["maxUnavailable"] {
        Value::Null => spec["minAvailable"].share_of(expected, true),
        most => (expected - most.share_of(expected, true)).max(0),
    };
    // The API server notes each eviction that it allows, before the pod shows it.
    let mut evicted = json!({});
    for pod in pods.iter().filter(|pod| pod.deleted.is_none()) {
        if let Some(at) = status["disruptedPods"][pod.name()].time().filter(|at| now() < at + EVICTION_TIMEOUT) {
            evicted[pod.name()] = stamp(at);
            cx.wake_at(&budget.key, at + EVICTION_TIMEOUT);
        }
    }
    let is_healthy = |pod: &&Rc<Object>| pod.deleted.is_none() && pod.pod().is_ready && evicted[pod.name()].is_null();
    let healthy = pods.iter().filter(is_healthy).count() as i64;
    let allowed = if expected > 0 { (healthy - desired).max(0) } else { 0 };
    let draining = |pod: &&Rc<Object>| {
        pod.is_active() && cx.store.named(NODES, &pod.pod().node).is_some_and(|node| is_cordoned(&node))
    };
    if let Some(held) = pods.iter().take_while(|_| allowed == 0).find(draining) {
        let unwell: Vec<_> = pods.iter().filter(|pod| !is_healthy(pod)).take(3).map(|pod| pod.name()).collect();
        let why = if unwell.is_empty() {
            "It needs every pod that there is".into()
        } else {
            format!("It waits for {}", unwell.join(", "))
        };
        let (pod, node) = (held.name(), &held.pod().node);
        cx.warn(
            budget,
            "BlockingDrain",
            format!(
                "Pod {pod} can't leave the cordoned node {node}: {healthy} are healthy and {desired} must be. {why}."
            ),
        );
    }
    let (state, reason) = if allowed > 0 { ("True", "SufficientPods") } else { ("False", "InsufficientPods") };
    set_condition(&mut status, "DisruptionAllowed", state, reason, "")["observedGeneration"] = json!(budget.generation);
    let status = json!({
        "observedGeneration": budget.generation, "expectedPods": expected, "desiredHealthy": desired, "currentHealthy": healthy,
        "disruptionsAllowed": allowed, "disruptedPods": evicted, "conditions": status["conditions"],
    });
    cx.put_status(budget, whole, status).await
}

/// The sum of the replicas that the pods' controllers want.
async fn expected(cx: &Context, budget: &Object, pods: &[Rc<Object>]) -> Result<i64, Error> {
    if pods.iter().any(|pod| pod.controller().is_none()) {
        cx.warn(
            budget,
            "UnmanagedPods",
            "Some of its pods have no controller, so only a minAvailable that is a number can count them.".into(),
        );
    }
    let (owners, mut scales): (HashMap<_, _>, _) =
        (pods.iter().filter_map(|pod| pod.controller()).map(|it| (&it.uid, it)).collect(), HashMap::new());
    for owner in owners.into_values() {
        match cx.store.by_uid(&owner.uid).filter(|found| SCALED.iter().any(|resource| found.resource.is(resource))) {
            Some(set) => {
                let above = set
                    .controller()
                    .filter(|it| [&DEPLOYMENTS.kind, &DEPLOYMENT_CONFIGS.kind].contains(&&it.kind.clone().into()));
                let top = above
                    .and_then(|it| cx.store.by_uid(&it.uid))
                    .filter(|it| it.resource.keep != Keep::Metadata)
                    .unwrap_or(set);
                scales.insert(top.uid.to_string(), top.json()["spec"]["replicas"].int());
            }
            None => {
                let path =
                    cx.store.resolve(&owner.api_version, &owner.kind).await?.path(&budget.key.beside(&owner.name));
                let scale = cx.call(Method::GET, &format!("{path}/scale"), &Value::Null).await?;
                scales.insert(owner.uid.clone(), scale["spec"]["replicas"].int());
            }
        }
    }
    Ok(scales.values().sum())
}
