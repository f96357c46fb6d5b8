//! The pods behind a Service, for both of the forms in which they are published.

use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, Ipv4Addr};

use plimsoll_model::items;
use plimsoll_model::requests::is_sidecar;

use crate::engine::*;

pub const HEADLESS: &str = "service.kubernetes.io/headless";

/// A pod, with the address that is published for it.
pub type Backend = (Rc<Object>, String);

/// Wakes a Service's key for itself, and for any change to one of its pods that shows in its
/// endpoints.
pub fn follow(cx: &Rc<Context>) {
    cx.follow(SERVICES);
    cx.on(PODS, |cx, change| {
        let shown = |it: &Object| {
            (
                it.labels.clone(),
                it.deleted,
                it.pod().is_ready,
                it.pod().phase.has_ended(),
                it.pod().ips.clone(),
            )
        };
        if change.versions().any(|pod| !pod.pod().ips.is_empty()) && change.alters(shown) {
            change
                .versions()
                .for_each(|pod| cx.wake_selecting(SERVICES, pod));
        }
    });
}

/// Whether its endpoints come from pods, and not from its user.
pub fn has_backends(service: &Object, spec: &Value) -> bool {
    service.selector.is_some() && spec["type"] != "ExternalName"
}

/// Each pod that has an address of this family, with it.
pub fn addresses(cx: &Context, service: &Object, family: &str) -> Vec<Backend> {
    let pods = cx
        .store
        .within(PODS, &service.key.namespace)
        .into_iter()
        .filter(|it| service.selects(it) && !it.pod().phase.has_ended());
    let with_address = |pod: Rc<Object>| {
        let address = pod
            .pod()
            .ips
            .iter()
            .filter_map(|text| parse_address(text))
            .find(|ip| family_of(*ip) == family)?;
        Some((pod, address.to_string()))
    };
    pods.filter_map(with_address).collect()
}

/// The API server also takes `010.0.0.1` and `::ffff:10.0.0.1` for `10.0.0.1`, but not in every
/// field. Copied as it is, one such address would have a whole slice refused.
pub fn parse_address(text: &str) -> Option<IpAddr> {
    let with_leading_zeros = || {
        let numbers: Option<Vec<u8>> = text.split('.').map(|number| number.parse().ok()).collect();
        Some(Ipv4Addr::from(<[u8; 4]>::try_from(numbers?).ok()?).into())
    };
    text.parse()
        .ok()
        .or_else(with_leading_zeros)
        .map(|address: IpAddr| address.to_canonical())
}

pub fn family_of(address: IpAddr) -> &'static str {
    if address.is_ipv6() { "IPv6" } else { "IPv4" }
}

/// The numbers of a pod's ports, by name and protocol.
type NamedPorts<'a> = BTreeMap<(&'a str, &'a str), i32>;

/// Groups the pods by how they serve the Service's ports, and gives each group's ports. A Service
/// may have thousands, so they are worked out once for a group. One with a name that the group's
/// pods lack is left out.
pub fn by_ports<'a>(
    spec: &'a Value,
    backends: &'a [Backend],
) -> Vec<(Vec<Value>, Vec<&'a Backend>)> {
    let target = |port: &'a Value| Some((port["targetPort"].as_str()?, port["protocol"].text()));
    let targets: HashSet<_> = spec["ports"].items().iter().filter_map(target).collect();
    let mut groups = BTreeMap::<NamedPorts, Vec<_>>::new();
    for backend in backends {
        let (shape, mut named) = (&backend.0.pod().shape, NamedPorts::new());
        let sidecars = items(&shape.init_containers)
            .iter()
            .filter(|container| is_sidecar(container));
        for port in shape
            .containers
            .iter()
            .chain(sidecars)
            .flat_map(|container| items(&container.ports))
        {
            if let Some(id) = port
                .name
                .as_deref()
                .zip(port.protocol.as_deref())
                .filter(|id| targets.contains(id))
            {
                named.entry(id).or_insert(port.container_port);
            }
        }
        groups.entry(named).or_default().push(backend);
    }
    let served = |named: &NamedPorts<'a>, port: &'a Value| {
        let number = port["targetPort"]
            .as_i64()
            .or_else(|| Some((*named.get(&target(port)?)?).into()))?;
        let (name, protocol) = (port["name"].text(), &port["protocol"]);
        Some(
            json!({"name": name, "port": number, "protocol": protocol, "appProtocol": port["appProtocol"]}),
        )
    };
    let ports = |named: NamedPorts<'a>| {
        spec["ports"]
            .items()
            .iter()
            .filter_map(|port| served(&named, port))
            .collect()
    };
    groups
        .into_iter()
        .map(|(named, members)| (ports(named), members))
        .collect()
}

/// The name that the pod has in the Service's domain.
pub fn hostname<'a>(service: &Object, pod: &'a Pod) -> Option<&'a str> {
    Some(&*pod.hostname).filter(|name| !name.is_empty() && *pod.subdomain == *service.name())
}

pub fn labels(service: &Object, spec: &Value) -> Value {
    let mut labels = json!(*service.labels);
    labels.remove(HEADLESS);
    if spec["clusterIP"] == "None" {
        labels[HEADLESS] = json!("");
    }
    labels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_are_worked_out_once_for_all_the_pods_that_serve_them_alike() {
        let mut ports = Vec::from_iter(
            (1..20_000).map(|number| json!({"targetPort": number, "protocol": "TCP"})),
        );
        ports.push(json!({"name": "web", "targetPort": "http", "protocol": "TCP"}));
        let backend = |index: usize| {
            let (number, protocol) = [(80, "TCP"), (8080, "TCP"), (80, "UDP")][index % 3];
            let own = json!([
                {"name": "http", "containerPort": number, "protocol": protocol},
                {"name": "unused", "containerPort": index, "protocol": "TCP"},
            ]);
            let pod =
                json!({"metadata": {}, "spec": {"containers": [{"name": "c", "ports": own}]}});
            (Object::fixture(PODS, &pod), String::new())
        };
        let (spec, backends) = (
            json!({"ports": ports}),
            Vec::from_iter((0..900).map(backend)),
        );
        let groups = by_ports(&spec, &backends);
        let groups = groups
            .iter()
            .map(|(ports, pods)| (ports.len(), ports.last().unwrap()["port"].int(), pods.len()));
        assert_eq!(
            Vec::from_iter(groups),
            [
                (19_999, 19_999, 300),
                (20_000, 80, 300),
                (20_000, 8080, 300)
            ]
        );
    }

    #[test]
    fn an_address_is_published_in_its_usual_spelling() {
        let read = |text| parse_address(text).map(|address| address.to_string());
        assert_eq!(
            ["10.0.0.1", "010.0.0.01", "::ffff:10.0.0.1"].map(|text| read(text).unwrap()),
            ["10.0.0.1"; 3]
        );
        assert_eq!(
            (read("FD00:0::1").unwrap(), read("10.0.0")),
            ("fd00::1".into(), None)
        );
    }
}
