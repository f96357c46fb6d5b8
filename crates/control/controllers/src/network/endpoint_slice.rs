//! Keeps the EndpointSlices of each Service that selects pods.

use std::rc::Rc;

use super::backends::{self, Backend};
use super::slices::trigger_time::TriggerTimes;
use super::slices::{self, Desired, Source};
use crate::cache::resource::{NODES, PODS, SERVICES};
use crate::cache::{Object, Typed};
use crate::engine::{Context, Event};
use crate::error::Result;
use crate::views::endpoint_slice::{Endpoint, EndpointConditions, EndpointHints, Hint};
use crate::views::service::{Service, TrafficDistribution};

const MANAGER: &str = "endpointslice-controller.k8s.io";
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

pub fn start(cx: &Rc<Context>) {
    backends::enqueue_services(cx);
    slices::enqueue_on_slice_change(cx, MANAGER);
    cx.on_change(NODES, |cx, change| {
        if change.alters(|node| node.label(ZONE_LABEL).to_owned()) {
            for pod in cx.cache.pods_on_node(change.object.name()) {
                cx.enqueue_selecting(SERVICES, &pod);
            }
        }
    });
    let times = TriggerTimes::watching(cx);
    cx.run(SERVICES, async move |cx, service| {
        reconcile(cx, service, &times).await
    });
}

async fn reconcile(cx: &Context, object: &Rc<Object>, times: &TriggerTimes) -> Result {
    let service = Typed::new(object)?;
    // As upstream, the slices that it has from before stay until its user removes them.
    if !backends::selects_pods(&service) {
        return Ok(());
    }
    let pods = cx.cache.list_in(PODS, object.namespace());
    let mut plan = plan(&service, &pods, &|name| {
        cx.cache.get_cluster_scoped(NODES, name)
    });
    plan.source.trigger_time = times.advance(object, &pods);
    if let Some(warning) = plan.warning {
        cx.record(object, warning);
    }
    slices::reconcile(cx, MANAGER, &object.key, Some(plan.source)).await
}

struct Plan {
    /// What the slices are to hold. `slices::plan` turns that into edits.
    source: Source,
    warning: Option<Event>,
}

/// Finds a Node by its name.
type Nodes<'a> = &'a dyn Fn(&str) -> Option<Rc<Object>>;

/// `pods` are all of the namespace's.
fn plan(service: &Typed<Service>, pods: &[Rc<Object>], nodes: Nodes) -> Plan {
    let mut desired = Desired::default();
    for &family in &service.spec.ip_families {
        let mut found = backends::find(&service.object, pods, family);
        if !service.spec.publish_not_ready_addresses {
            found.retain(|backend| nodes(&backend.pod.pod().node_name).is_some());
        }
        // Without pods, there is still one empty slice, which shows that the Service was seen.
        if found.is_empty() {
            desired.add(family, Vec::new(), None);
        }
        for group in backends::group_by_ports(service, found) {
            let endpoints = group
                .backends
                .into_iter()
                .map(|it| endpoint(service, it, nodes));
            desired.add(family, group.ports, endpoints);
        }
    }
    Plan {
        source: Source {
            owner: service.object.clone(),
            labels: backends::labels(service),
            annotations: None,
            trigger_time: None,
            desired,
        },
        warning: topology_warning(service),
    }
}

fn topology_warning(service: &Service) -> Option<Event> {
    let keys = [
        "service.kubernetes.io/topology-mode",
        "service.kubernetes.io/topology-aware-hints",
    ];
    let mut modes = keys
        .into_iter()
        .filter_map(|key| service.metadata.annotation(key));
    let message = "The topology mode Auto is not supported, so all zones are used. Set \
                   spec.trafficDistribution instead.";
    let is_auto = modes.any(|mode| mode.eq_ignore_ascii_case("auto"));
    is_auto.then(|| Event::warning("TopologyAwareHintsDisabled", message))
}

fn endpoint(service: &Typed<Service>, backend: Backend, nodes: Nodes) -> Endpoint {
    let pod = backend.pod.pod();
    let is_terminating = backend.pod.is_being_deleted();
    let is_ready = service.spec.publish_not_ready_addresses || (pod.is_ready && !is_terminating);
    let zone = nodes(&pod.node_name).map(|node| node.label(ZONE_LABEL).to_owned());
    let mut endpoint = Endpoint {
        conditions: EndpointConditions {
            ready: Some(is_ready),
            serving: Some(pod.is_ready),
            terminating: Some(is_terminating),
        },
        hostname: backend.hostname(&service.object),
        node_name: backend.node_name(),
        zone: zone.filter(|zone| !zone.is_empty()),
        target_ref: Some(backend.pod.reference()),
        addresses: vec![backend.ip],
        hints: None,
    };
    if is_ready && let Some(distribution) = service.spec.traffic_distribution {
        endpoint.hints = hints(&endpoint, distribution);
    }
    endpoint
}

fn hints(endpoint: &Endpoint, distribution: TrafficDistribution) -> Option<EndpointHints> {
    let hint = |name: &Option<String>| Vec::from_iter(name.clone().map(|name| Hint { name }));
    let hints = EndpointHints {
        for_zones: hint(&endpoint.zone),
        for_nodes: match distribution {
            TrafficDistribution::PreferSameNode => hint(&endpoint.node_name),
            TrafficDistribution::PreferSameZone => Vec::new(),
        },
    };
    (hints != EndpointHints::default()).then_some(hints)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::network::backends::fixtures::{pods, service};
    use crate::testing;

    fn describe(endpoint: &Endpoint) -> String {
        let mut words = vec![&*endpoint.target_ref.as_ref().unwrap().name];
        if endpoint.conditions.ready == Some(true) {
            words.push("takes traffic");
        }
        if let Some(hints) = &endpoint.hints {
            words.extend(
                hints
                    .for_zones
                    .iter()
                    .chain(&hints.for_nodes)
                    .map(|it| &*it.name),
            );
        }
        words.join(" ")
    }

    #[test]
    fn each_pod_on_a_node_is_published_with_its_state_and_hints() {
        let node = testing::object(NODES, &json!({"metadata": {"labels": {ZONE_LABEL: "z"}}}));
        let nodes = |name: &str| (name == "n").then(|| node.clone());
        for (spec, expected) in [
            (json!({}), "ready takes traffic, unready, deleted"),
            (
                json!({"trafficDistribution": "PreferClose"}),
                "ready takes traffic z, unready, deleted",
            ),
            (
                json!({"trafficDistribution": "PreferSameNode"}),
                "ready takes traffic z n, unready, deleted",
            ),
            (
                json!({"publishNotReadyAddresses": true}),
                "ready takes traffic, unready takes traffic, deleted takes traffic, stranded takes \
                 traffic",
            ),
            (json!({"ipFamilies": ["IPv6"]}), "ipv6 takes traffic"),
        ] {
            let plan = plan(&service(json!({"spec": spec})), &pods(), &nodes);
            let endpoints: Vec<_> = plan.source.desired.endpoints().map(describe).collect();
            assert_eq!(endpoints.join(", "), expected, "{spec}");
        }
    }
}
