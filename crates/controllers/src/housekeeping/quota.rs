//! Counts what each ResourceQuota's namespace uses. The API server adds to the count as it admits objects, so this
//! looks again only when something is freed: a cache that lacks the newest objects would count too few.

use std::time::Duration;

use k8s_openapi::api::core::v1::PodAffinityTerm;
use plimsoll_model::requests::{pod_limits, pod_requests};
use plimsoll_model::{Qos, Quantity, items};

use crate::engine::*;

const LIST_TIMEOUT: Duration = Duration::from_secs(10);
/// Counted under these names too, without `count/`.
const PLAIN: [&str; 6] =
    ["configmaps", "persistentvolumeclaims", "replicationcontrollers", "resourcequotas", "secrets", "services"];

pub fn start(cx: &Rc<Context>) {
    cx.on(QUOTAS, |cx, change| {
        if change.alters(|quota| quota.json()["spec"].take()) {
            cx.wake(change.object.key.clone());
        }
    });
    [PODS, SERVICES, CLAIMS].into_iter().for_each(|resource| cx.read(resource));
    cx.on_any(|cx, change| {
        let footprint = |it: &Object| {
            (
                it.is_active(),
                it.resource.is(PODS).then(|| it.pod().shape.clone()),
                it.resource.is(SERVICES).then(|| ports(it)),
            )
        };
        let quotas = cx.store.within(QUOTAS, &change.object.key.namespace);
        if change.old.is_some() && !quotas.is_empty() && change.alters(footprint) {
            cx.wake_all(quotas);
        }
    });
    cx.reconcile(QUOTAS, reconcile);
}

async fn reconcile(cx: &Context, quota: &Rc<Object>) -> Outcome {
    cx.wake_in(&quota.key, cx.args.resource_quota_sync_period);
    let (whole, mut used) = (quota.json(), json!({}));
    for (name, _) in whole["spec"]["hard"].entries() {
        if let Some(amount) = usage(cx, quota, &whole["spec"], name).await? {
            used[name] = json!(amount);
        }
    }
    let status = json!({"hard": whole["spec"]["hard"], "used": used});
    cx.put_status(quota, whole, status).await
}

/// `None` for a name that nothing counts.
async fn usage(cx: &Context, quota: &Object, spec: &Value, name: &str) -> Result<Option<Quantity>, Error> {
    let within = |resource| cx.store.within(resource, &quota.key.namespace);
    let pods = || within(PODS).into_iter().filter(|pod| is_in_scope(spec, pod));
    let live_pods = || {
        let (live, now) = (pods().filter(|pod| !pod.pod().phase.has_ended()), now());
        // A pod on a lost node stays for ever, and mustn't keep its replacement out.
        live.filter(move |pod| {
            pod.deleted.is_none_or(|end| (now <= end).then(|| cx.wake_at(&quota.key, end + 1)).is_some())
        })
    };
    let (class, of_claims) =
        name.split_once(".storageclass.storage.k8s.io/").map_or((None, name), |(class, rest)| (Some(class), rest));
    let claims = || {
        within(CLAIMS)
            .into_iter()
            .map(|it| it.json())
            .filter(|it| is_claim_in_scope(spec, it))
            .filter(|it| class.is_none_or(|class| crate::storage::class_of(it) == class))
    };
    let total = |amounts: &mut dyn Iterator<Item = i64>| amounts.fold(0, i64::saturating_add);
    let amount = match (name, name.split_once('.').filter(|(side, _)| ["requests", "limits"].contains(side))) {
        _ if of_claims == "persistentvolumeclaims" => claims().count() as i64,
        _ if of_claims == "requests.storage" => {
            let size = |claim: Value| {
                [&claim["spec"]["resources"]["requests"], &claim["status"]["allocatedResources"]]
                    .map(|it| it["storage"].text().parse().map_or(0, Quantity::value))
            };
            total(&mut claims().flat_map(|claim| size(claim).into_iter().max()))
        }
        ("pods", _) => live_pods().count() as i64,
        ("count/pods", _) => pods().count() as i64,
        ("services.nodeports", _) => total(&mut within(SERVICES).iter().map(|service| ports(service).0)),
        ("services.loadbalancers", _) => within(SERVICES).iter().filter(|service| ports(service).1).count() as i64,
        _ if name.starts_with("count/") || PLAIN.contains(&name) => {
            return count(cx, quota, name.trim_start_matches("count/")).await;
        }
        (_, sided)
            if sided.is_some()
                || ["cpu", "memory", "ephemeral-storage"].contains(&name)
                || name.starts_with("hugepages-") =>
        {
            let (side, resource) = sided.unwrap_or(("requests", name));
            let of = if side == "limits" { pod_limits } else { pod_requests };
            let sum = total(&mut live_pods().map(|pod| of(&pod.pod().shape).get(resource)));
            return Ok(Some(if resource == "cpu" { Quantity::from_milli(sum) } else { Quantity::from_value(sum) }));
        }
        _ => return Ok(None),
    };
    Ok(Some(Quantity::from_value(amount)))
}

/// `name` is such as `secrets` or `deployments.apps`.
async fn count(cx: &Context, quota: &Object, name: &str) -> Result<Option<Quantity>, Error> {
    let wanted = name.split_once('.').unwrap_or((name, ""));
    let Some(resource) = cx.store.find_kind(|it| it.is_namespaced && (&*it.plural, it.group()) == wanted).await? else {
        return Ok(None);
    };
    cx.store.watch(&resource);
    tokio::time::timeout(LIST_TIMEOUT, cx.store.listed(&resource))
        .await
        .map_err(|_| Error::Malformed(format!("{name} can't be listed")))?;
    Ok(Some(Quantity::from_value(cx.store.within(&resource, &quota.key.namespace).len() as i64)))
}

/// A Service's node ports, and whether it is a load balancer.
fn ports(service: &Object) -> (i64, bool) {
    let spec = &service.json()["spec"];
    let is_balancer = spec["type"] == "LoadBalancer";
    let has_all = spec["type"] == "NodePort" || (is_balancer && spec["allocateLoadBalancerNodePorts"] != false);
    (spec["ports"].items().iter().filter(|port| has_all || port["nodePort"].int() > 0).count() as i64, is_balancer)
}

fn is_in_scope(spec: &Value, pod: &Object) -> bool {
    let shape = &pod.pod().shape;
    let holds = |scope: &Value, rule: &Value| match scope.text() {
        "Terminating" => shape.active_deadline_seconds.is_some(),
        "NotTerminating" => shape.active_deadline_seconds.is_none(),
        "BestEffort" => Qos::of(shape) == Qos::BestEffort,
        "NotBestEffort" => Qos::of(shape) != Qos::BestEffort,
        "PriorityClass" => is_class_in_scope(rule, shape.priority_class_name.as_deref()),
        "CrossNamespacePodAffinity" => shape.affinity.as_ref().is_some_and(|affinity| {
            let near = affinity.pod_affinity.iter().map(|it| {
                (
                    &it.required_during_scheduling_ignored_during_execution,
                    &it.preferred_during_scheduling_ignored_during_execution,
                )
            });
            let far = affinity.pod_anti_affinity.iter().map(|it| {
                (
                    &it.required_during_scheduling_ignored_during_execution,
                    &it.preferred_during_scheduling_ignored_during_execution,
                )
            });
            let mut terms = near.chain(far).flat_map(|(required, preferred)| {
                items(required).iter().chain(items(preferred).iter().map(|it| &it.pod_affinity_term))
            });
            terms.any(|term: &PodAffinityTerm| term.namespace_selector.is_some() || !items(&term.namespaces).is_empty())
        }),
        _ => false,
    };
    all_hold(spec, holds)
}

fn is_claim_in_scope(spec: &Value, claim: &Value) -> bool {
    let class = claim["spec"]["volumeAttributesClassName"].as_str();
    all_hold(spec, |scope, rule| scope == "VolumeAttributesClass" && is_class_in_scope(rule, class))
}

/// `holds` gets each scope's name, and its rule if it has one.
fn all_hold(spec: &Value, holds: impl Fn(&Value, &Value) -> bool) -> bool {
    spec["scopes"].items().iter().all(|scope| holds(scope, &Value::Null))
        && spec["scopeSelector"]["matchExpressions"].items().iter().all(|rule| holds(&rule["scopeName"], rule))
}

fn is_class_in_scope(rule: &Value, class: Option<&str>) -> bool {
    let class = class.filter(|class| !class.is_empty());
    let is_listed = class.is_some_and(|class| rule["values"].items().contains(&json!(class)));
    match rule["operator"].text() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        operator => class.is_some() != (operator == "DoesNotExist"),
    }
}
