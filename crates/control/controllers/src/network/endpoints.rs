//! Each Service's Endpoints, the older of the two forms.

use super::backends;
use crate::engine::*;

const MANAGED_BY: &str = "endpoints.kubernetes.io/managed-by";
const MANAGER: &str = "endpoint-controller";
const OVER_CAPACITY: &str = "endpoints.kubernetes.io/over-capacity";
const CAPACITY: usize = 1000;

pub fn start(cx: &Rc<Context>) {
    backends::follow(cx);
    // Endpoints that come before their Service, as in a restore from a backup, aren't left over
    // from a deleted one.
    cx.on(ENDPOINTS, |cx, change| {
        if !cx.store.is_listed(ENDPOINTS) || cx.store.get(SERVICES, &change.object.key).is_some() {
            cx.wake(change.object.key.clone());
        }
    });
    cx.run(reconcile);
}

/// Whether it serves as a lock for leader election, as before there were Leases.
pub(super) fn is_lock(endpoints: &Object) -> bool {
    !endpoints.json()["metadata"]["annotations"]["control-plane.alpha.kubernetes.io/leader"]
        .is_null()
}

async fn reconcile(cx: &Context, key: &Key) -> Outcome {
    let existing = cx.store.get(ENDPOINTS, key);
    let Some(service) = cx.store.get(SERVICES, key) else {
        return match existing.filter(|it| it.label(MANAGED_BY) == MANAGER && !is_lock(it)) {
            Some(stale) if cx.live(SERVICES, key).await?.is_none() => cx.delete(&stale).await,
            _ => Ok(()),
        };
    };
    let spec = &service.json()["spec"];
    if !backends::has_backends(&service, spec) {
        return Ok(());
    }
    let mut found = backends::addresses(cx, &service, spec["ipFamilies"][0].text());
    let takes_all = spec["publishNotReadyAddresses"] == true;
    found.retain(|(pod, _)| takes_all || pod.deleted.is_none());
    found.sort_by(|(a, first), (b, second)| {
        (!a.pod().is_ready, first).cmp(&(!b.pod().is_ready, second))
    });
    let is_over_capacity = found.len() > CAPACITY;
    cx.rest(key, found.len().saturating_add(spec["ports"].items().len()));
    found.truncate(CAPACITY);
    let mut subsets = Vec::new();
    for (mut ports, members) in backends::by_ports(spec, &found) {
        if ports.is_empty() && !spec["ports"].items().is_empty() {
            continue;
        }
        ports.sort_by_cached_key(Value::to_string);
        let mut subset = json!({"ports": ports});
        for (object, ip) in members {
            let pod = object.pod();
            let node_name = Some(&pod.node).filter(|name| !name.is_empty());
            let hostname = backends::hostname(&service, pod);
            let address = json!({"ip": ip, "nodeName": node_name, "hostname": hostname, "targetRef": object.reference()});
            subset[if takes_all || pod.is_ready {
                "addresses"
            } else {
                "notReadyAddresses"
            }]
            .push(address);
        }
        subsets.push(subset);
    }
    let before = existing
        .as_ref()
        .map_or_else(|| json!({"metadata": {"name": key.name}}), |it| it.json());
    let mut edited = before.clone();
    edited["subsets"] = subsets.into();
    edited["metadata"]["labels"] = backends::labels(&service, spec);
    edited["metadata"]["labels"][MANAGED_BY] = json!(MANAGER);
    edited["metadata"]["annotations"].remove(OVER_CAPACITY);
    if is_over_capacity {
        edited["metadata"]["annotations"][OVER_CAPACITY] = json!("truncated");
    }
    match existing {
        Some(_)
            if edited.says_the_same(&before)
                && edited["metadata"]["labels"] == before["metadata"]["labels"] =>
        {
            Ok(())
        }
        Some(existing) => cx.put(&existing, "", &edited).await.map(drop),
        None if super::slices::is_closed(cx, &key.namespace) => Ok(()),
        None => cx
            .create(ENDPOINTS, &key.namespace, &edited)
            .await
            .map(drop),
    }
}
