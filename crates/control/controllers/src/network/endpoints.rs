//! Keeps each Service's Endpoints object, the older of the two forms in which pods are published.

use std::rc::Rc;

use super::backends::{self, PortGroup};
use super::slices::trigger_time::{self, TriggerTimes};
use crate::cache::resource::{ENDPOINTS, PODS, SERVICES};
use crate::cache::{Key, Object, Typed, Update};
use crate::engine::Context;
use crate::error::Result;
use crate::views::ObjectMeta;
use crate::views::endpoint_slice::EndpointPort;
use crate::views::endpoints::{EndpointAddress, EndpointSubset, Endpoints};
use crate::views::service::Service;

const MANAGED_BY_LABEL: &str = "endpoints.kubernetes.io/managed-by";
const MANAGER: &str = "endpoint-controller";
const OVER_CAPACITY: &str = "endpoints.kubernetes.io/over-capacity";
/// The most addresses in one Endpoints object.
const CAPACITY: usize = 1000;

pub fn start(cx: &Rc<Context>) {
    backends::enqueue_services(cx);
    // Endpoints that come before their Service, as in a restore from a backup, aren't left over
    // from a deleted one. So without a Service, only those of the first list are enqueued.
    cx.on_change(ENDPOINTS, |cx, change| {
        let key = &change.object.key;
        if !cx.cache.has_synced(ENDPOINTS) || cx.cache.get(SERVICES, key).is_some() {
            cx.enqueue(key.clone());
        }
    });
    let times = TriggerTimes::watching(cx);
    cx.run_keys(async move |cx, key| reconcile(cx, key, &times).await);
}

async fn reconcile(cx: &Context, key: &Key, times: &TriggerTimes) -> Result {
    let existing = cx
        .cache
        .get(ENDPOINTS, key)
        .as_ref()
        .map(Typed::new)
        .transpose()?;
    let Some(service) = cx.cache.get(SERVICES, key) else {
        if let Some(existing) = existing.filter(is_deleted_with_service)
            && cx.live_metadata(SERVICES, key).await?.is_none()
        {
            cx.delete(&existing.object).await?;
        }
        return Ok(());
    };
    let service = Typed::new(&service)?;
    if !backends::selects_pods(&service) {
        return Ok(());
    }
    let pods = cx.cache.list_in(PODS, &key.namespace);
    let may_create = !cx.cache.is_namespace_terminating(&key.namespace);
    let plan = plan(&service, &pods, existing.as_ref(), may_create);
    cx.throttle(key, plan.size);
    let time = times.advance(&service.object, &pods);
    match plan.edit {
        Some(Edit::Create(mut new)) => {
            trigger_time::annotate(&mut new.metadata, time);
            cx.create(ENDPOINTS, &key.namespace, &new).await?
        }
        Some(Edit::Update(mut update)) => {
            trigger_time::annotate(&mut update.wanted.metadata, time);
            cx.update(&update).await?
        }
        None => return Ok(()),
    };
    Ok(())
}

/// Whether the Endpoints are ours, and so go once their Service is gone.
fn is_deleted_with_service(endpoints: &Typed<Endpoints>) -> bool {
    endpoints.object.label(MANAGED_BY_LABEL) == MANAGER && !endpoints.is_leader_lock()
}

struct Plan {
    edit: Option<Edit>,
    /// How many pods and ports the plan went through.
    size: usize,
}

enum Edit {
    Create(Endpoints),
    Update(Update<Endpoints>),
}

/// `pods` are all of the namespace's.
fn plan(
    service: &Typed<Service>,
    pods: &[Rc<Object>],
    existing: Option<&Typed<Endpoints>>,
    may_create: bool,
) -> Plan {
    let spec = &service.spec;
    let family = spec.ip_families.first().copied().unwrap_or_default();
    let mut found = backends::find(&service.object, pods, family);
    found.retain(|it| spec.publish_not_ready_addresses || !it.pod.is_being_deleted());
    // Ready pods come first, so that they are the ones to stay if there are too many.
    found.sort_by(|one, other| {
        let by_readiness = other.pod.pod().is_ready.cmp(&one.pod.pod().is_ready);
        by_readiness.then_with(|| one.ip.cmp(&other.ip))
    });
    let size = found.len().saturating_add(spec.ports.len());
    let is_over_capacity = found.len() > CAPACITY;
    found.truncate(CAPACITY);

    let fill = |endpoints: &mut Endpoints| {
        let groups = backends::group_by_ports(service, found).into_iter();
        let serving = groups.filter(|group| !group.ports.is_empty() || spec.ports.is_empty());
        endpoints.subsets = serving.map(|group| subset(service, group)).collect();
        let metadata = &mut endpoints.metadata;
        metadata.labels = backends::labels(service);
        metadata.set_label(MANAGED_BY_LABEL, MANAGER);
        metadata.annotations.remove(OVER_CAPACITY);
        if is_over_capacity {
            metadata.set_annotation(OVER_CAPACITY, "truncated");
        }
    };
    let edit = match existing {
        Some(existing) => existing.edit(fill).map(Edit::Update),
        None if may_create => {
            let mut new = Endpoints {
                metadata: ObjectMeta::named(service.object.name()),
                subsets: Vec::new(),
            };
            fill(&mut new);
            Some(Edit::Create(new))
        }
        None => None,
    };
    Plan { edit, size }
}

fn subset(service: &Typed<Service>, group: PortGroup) -> EndpointSubset {
    let mut subset = EndpointSubset {
        ports: group.ports,
        ..EndpointSubset::default()
    };
    subset
        .ports
        .sort_by(|one, other| port_order(one).cmp(&port_order(other)));
    for backend in group.backends {
        let is_ready = service.spec.publish_not_ready_addresses || backend.pod.pod().is_ready;
        let address = EndpointAddress {
            hostname: backend.hostname(&service.object),
            node_name: backend.node_name(),
            target_ref: Some(backend.pod.reference()),
            ip: backend.ip,
        };
        if is_ready {
            subset.addresses.push(address);
        } else {
            subset.not_ready_addresses.push(address);
        }
    }
    subset
}

/// A fixed order, so that a new order of the Service's ports causes no write.
fn port_order(port: &EndpointPort) -> impl Ord {
    (port.app_protocol.is_none(), &port.app_protocol, &port.name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::network::backends::fixtures::{pods, service};
    use crate::testing;

    fn names(addresses: &[EndpointAddress]) -> String {
        let names = addresses
            .iter()
            .map(|it| &*it.target_ref.as_ref().unwrap().name);
        Vec::from_iter(names).join(" ")
    }

    #[test]
    fn selected_pods_are_published_by_readiness_and_then_stay() {
        let unknown_port = json!([{"protocol": "TCP", "targetPort": "unknown"}]);
        for (spec, expected) in [
            (json!({}), vec!["ready stranded; unready"]),
            (
                json!({"publishNotReadyAddresses": true}),
                vec!["ready deleted stranded unready; "],
            ),
            (json!({"ipFamilies": ["IPv6"]}), vec!["ipv6; "]),
            (json!({"ports": unknown_port}), vec![]),
        ] {
            let service = service(json!({"spec": spec}));
            let Some(Edit::Create(new)) = plan(&service, &pods(), None, true).edit else {
                panic!("{spec}: nothing is created");
            };
            let subsets = new.subsets.iter();
            let subsets = subsets.map(|it| {
                format!(
                    "{}; {}",
                    names(&it.addresses),
                    names(&it.not_ready_addresses)
                )
            });
            assert_eq!(Vec::from_iter(subsets), expected, "{spec}");

            let stored = testing::typed(ENDPOINTS, &json!(new));
            assert!(is_deleted_with_service(&stored));
            assert!(plan(&service, &pods(), Some(&stored), true).edit.is_none());
            assert!(plan(&service, &pods(), None, false).edit.is_none());
        }
    }

    #[test]
    fn endpoints_of_a_user_or_of_an_election_outlast_their_service() {
        let lock = json!({"control-plane.alpha.kubernetes.io/leader": "{}"});
        for metadata in [
            json!({}),
            json!({"labels": {MANAGED_BY_LABEL: MANAGER}, "annotations": lock}),
        ] {
            let endpoints = testing::typed(ENDPOINTS, &json!({"metadata": metadata}));
            assert!(!is_deleted_with_service(&endpoints), "{metadata}");
        }
    }
}
