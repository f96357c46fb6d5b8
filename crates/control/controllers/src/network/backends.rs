//! The pods behind a Service, for both of the forms in which they are published.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use plimsoll_model::items;
use plimsoll_model::requests::is_sidecar;

use super::address::{family_of, parse_address};
use crate::cache::resource::{PODS, SERVICES};
use crate::cache::{Object, Typed};
use crate::engine::Context;
use crate::views::endpoint_slice::EndpointPort;
use crate::views::service::{AddressType, Service, ServicePort, ServiceType};
use crate::views::{IntOrString, StringMap};

const HEADLESS_LABEL: &str = "service.kubernetes.io/headless";

/// Enqueues a Service when it changes, and when one of its pods changes in a way that shows in its
/// endpoints.
pub fn enqueue_services(cx: &Rc<Context>) {
    cx.enqueue_on_change(SERVICES);
    cx.on_change(PODS, |cx, change| {
        let published = |object: &Object| {
            let pod = object.pod();
            let state = (
                object.deletion_timestamp,
                pod.is_ready,
                pod.phase.is_terminal(),
            );
            (object.labels.clone(), pod.ips.clone(), state)
        };
        if change.versions().any(|pod| !pod.pod().ips.is_empty()) && change.alters(published) {
            for pod in change.versions() {
                cx.enqueue_selecting(SERVICES, pod);
            }
        }
    });
}

/// A pod, with the address that is published for it.
pub struct Backend<'a> {
    pub pod: &'a Object,
    pub ip: String,
}

impl Backend<'_> {
    pub fn node_name(&self) -> Option<String> {
        let name = &*self.pod.pod().node_name;
        (!name.is_empty()).then(|| name.into())
    }

    /// The name that the pod has in the Service's domain.
    pub fn hostname(&self, service: &Object) -> Option<String> {
        let pod = self.pod.pod();
        let is_in_domain = !pod.hostname.is_empty() && *pod.subdomain == *service.name();
        is_in_domain.then(|| pod.hostname.to_string())
    }
}

/// Whether the Service's endpoints come from pods, and not from its user.
pub fn selects_pods(service: &Typed<Service>) -> bool {
    service.object.selector.is_some() && service.spec.r#type != ServiceType::ExternalName
}

/// Those of `pods` that the Service selects, that haven't terminated, and that have an address of
/// this family.
pub fn find<'a>(service: &Object, pods: &'a [Rc<Object>], family: AddressType) -> Vec<Backend<'a>> {
    let backend = |pod: &'a Rc<Object>| {
        let mut addresses = pod.pod().ips.iter().filter_map(|text| parse_address(text));
        let ip = addresses.find(|ip| family_of(*ip) == family)?.to_string();
        Some(Backend { pod, ip })
    };
    pods.iter()
        .filter(|pod| service.selects(pod) && !pod.pod().phase.is_terminal())
        .filter_map(backend)
        .collect()
}

/// The pods that serve the Service's ports on the same numbers.
pub struct PortGroup<'a> {
    /// A port whose target is a name that these pods lack is left out.
    pub ports: Vec<EndpointPort>,
    pub backends: Vec<Backend<'a>>,
}

/// A target port's name and protocol.
type PortName<'a> = (&'a str, &'a str);

/// A Service may have thousands of ports, so they are worked out once for each group.
pub fn group_by_ports<'a>(service: &'a Service, backends: Vec<Backend<'a>>) -> Vec<PortGroup<'a>> {
    let ports = &service.spec.ports;
    let target_names: HashSet<_> = ports.iter().filter_map(target_name).collect();
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for backend in backends {
        groups
            .entry(named_ports(backend.pod, &target_names))
            .or_default()
            .push(backend);
    }
    let group = |(numbers, backends)| PortGroup {
        ports: ports
            .iter()
            .filter_map(|port| resolve(port, &numbers))
            .collect(),
        backends,
    };
    groups.into_iter().map(group).collect()
}

fn target_name(port: &ServicePort) -> Option<PortName<'_>> {
    match &port.target_port {
        IntOrString::String(name) => Some((name, &port.protocol)),
        IntOrString::Int(_) => None,
    }
}

/// The numbers of those of the pod's ports that have one of these names.
fn named_ports<'a>(pod: &'a Object, names: &HashSet<PortName>) -> BTreeMap<PortName<'a>, i32> {
    let spec = &pod.pod().spec;
    let sidecars = items(&spec.init_containers)
        .iter()
        .filter(|it| is_sidecar(it));
    let mut numbers = BTreeMap::new();
    for port in spec
        .containers
        .iter()
        .chain(sidecars)
        .flat_map(|it| items(&it.ports))
    {
        if let Some(name) = port.name.as_deref().zip(port.protocol.as_deref())
            && names.contains(&name)
        {
            numbers.entry(name).or_insert(port.container_port);
        }
    }
    numbers
}

fn resolve(port: &ServicePort, numbers: &BTreeMap<PortName, i32>) -> Option<EndpointPort> {
    let number = match port.target_port {
        IntOrString::Int(number) => number,
        IntOrString::String(_) => (*numbers.get(&target_name(port)?)?).into(),
    };
    Some(EndpointPort {
        name: port.name.clone(),
        port: Some(number),
        protocol: port.protocol.clone(),
        app_protocol: port.app_protocol.clone(),
    })
}

/// The labels that the Service passes on to its Endpoints and EndpointSlices.
pub fn labels(service: &Service) -> StringMap {
    let mut labels = service.metadata.labels.clone();
    labels.remove(HEADLESS_LABEL);
    if service.spec.cluster_ip == "None" {
        labels.insert(HEADLESS_LABEL.into(), String::new());
    }
    labels
}

/// A Service and its pods, for the tests of both controllers.
#[cfg(test)]
pub mod fixtures {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{self, NOW, with};

    pub fn service(changes: Value) -> Typed<Service> {
        let service = json!({
            "metadata": {"name": "web", "uid": "s"},
            "spec": {
                "selector": {"app": "web"},
                "ipFamilies": ["IPv4"],
                "ports": [{"protocol": "TCP", "targetPort": 80}],
            },
        });
        testing::typed(SERVICES, &with(service, changes))
    }

    /// One pod in each state, named after it.
    pub fn pods() -> Vec<Rc<Object>> {
        let unready = json!([{"type": "Ready", "status": "False"}]);
        let states = [
            ("ready", json!({})),
            ("unready", json!({"status": {"conditions": unready}})),
            ("deleted", json!({"metadata": {"deletionTimestamp": NOW}})),
            ("stranded", json!({"spec": {"nodeName": "gone"}})),
            ("done", json!({"status": {"phase": "Succeeded"}})),
            ("unselected", json!({"metadata": {"labels": null}})),
            ("ipv6", json!({"status": {"podIPs": [{"ip": "fd00::1"}]}})),
        ];
        let pod = |(index, (name, changes))| {
            let pod = json!({
                "metadata": {"name": name, "labels": {"app": "web"}},
                "spec": {"nodeName": "n"},
                "status": {
                    "podIPs": [{"ip": format!("10.0.0.{index}")}],
                    "conditions": [{"type": "Ready", "status": "True"}],
                },
            });
            testing::object(PODS, &with(pod, changes))
        };
        states.into_iter().enumerate().map(pod).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing;

    #[test]
    fn ports_are_worked_out_once_for_all_the_pods_that_serve_them_alike() {
        let by_number = |number| json!({"targetPort": number, "protocol": "TCP"});
        let mut ports = Vec::from_iter((1..20_000).map(by_number));
        ports.push(json!({"name": "web", "targetPort": "http", "protocol": "TCP"}));
        let service = testing::view(&json!({"spec": {"ports": ports}}));
        let pod = |index: usize| {
            let (number, protocol) = [(80, "TCP"), (8080, "TCP"), (80, "UDP")][index % 3];
            let ports = json!([
                {"name": "http", "containerPort": number, "protocol": protocol},
                {"name": "unused", "containerPort": index, "protocol": "TCP"},
            ]);
            let spec = json!({"containers": [{"name": "c", "ports": ports}]});
            testing::object(PODS, &json!({"metadata": {}, "spec": spec}))
        };
        let pods = Vec::from_iter((0..900).map(pod));
        let backends = pods.iter().map(|pod| Backend {
            pod,
            ip: String::new(),
        });
        let groups: Vec<_> = group_by_ports(&service, backends.collect())
            .iter()
            .map(|it| {
                (
                    it.ports.len(),
                    it.ports.last().unwrap().port.unwrap(),
                    it.backends.len(),
                )
            })
            .collect();
        assert_eq!(
            groups,
            [
                (19_999, 19_999, 300),
                (20_000, 80, 300),
                (20_000, 8080, 300)
            ]
        );
    }
}
