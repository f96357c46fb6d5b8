//! The pods behind a Service, for both of the forms in which they are published.

use std::net::{IpAddr, Ipv4Addr};

use plimsoll_model::items;
use plimsoll_model::requests::is_sidecar;

use crate::engine::*;

pub const HEADLESS: &str = "service.kubernetes.io/headless";

/// Wakes a Service's key for itself, and for any change to one of its pods that shows in its endpoints.
pub fn follow(cx: &Rc<Context>) {
    cx.follow(SERVICES);
    cx.on(PODS, |cx, change| {
        let shown = |it: &Object| {
            (it.labels.clone(), it.deleted, it.pod().is_ready, it.pod().phase.has_ended(), it.pod().ips.clone())
        };
        if change.versions().any(|pod| !pod.pod().ips.is_empty()) && change.alters(shown) {
            change.versions().for_each(|pod| cx.wake_selecting(SERVICES, pod));
        }
    });
}

/// Whether its endpoints come from pods, and not from its user.
pub fn has_backends(service: &Object, spec: &Value) -> bool {
    service.selector.is_some() && spec["type"] != "ExternalName"
}

/// Each pod that has an address of this family, with it.
pub fn addresses(cx: &Context, service: &Object, family: &str) -> Vec<(Rc<Object>, String)> {
    let pods = cx
        .store
        .within(PODS, &service.key.namespace)
        .into_iter()
        .filter(|it| service.selects(it) && !it.pod().phase.has_ended());
    let with_address = |pod: Rc<Object>| {
        let address =
            pod.pod().ips.iter().filter_map(|text| parse_address(text)).find(|ip| family_of(*ip) == family)?;
        Some((pod, address.to_string()))
    };
    pods.filter_map(with_address).collect()
}

/// The API server also takes `010.0.0.1` and `::ffff:10.0.0.1` for `10.0.0.1`, but not in every field. Copied as it is,
/// one such address would have a whole slice refused.
pub fn parse_address(text: &str) -> Option<IpAddr> {
    let with_leading_zeros = || {
        let numbers: Option<Vec<u8>> = text.split('.').map(|number| number.parse().ok()).collect();
        Some(Ipv4Addr::from(<[u8; 4]>::try_from(numbers?).ok()?).into())
    };
    text.parse().ok().or_else(with_leading_zeros).map(|address: IpAddr| address.to_canonical())
}

pub fn family_of(address: IpAddr) -> &'static str {
    if address.is_ipv6() { "IPv6" } else { "IPv4" }
}

/// The Service's ports as this pod serves them. One with a name that the pod lacks is left out.
pub fn ports(spec: &Value, pod: &Pod) -> Vec<Value> {
    let port = |port: &Value| {
        let containers =
            pod.shape.containers.iter().chain(items(&pod.shape.init_containers).iter().filter(|it| is_sidecar(it)));
        let mut named =
            containers.flat_map(|it| items(&it.ports)).filter(|it| it.name.as_deref() == port["targetPort"].as_str());
        let number = port["targetPort"].as_i64().or_else(|| {
            Some(named.find(|it| it.protocol.as_deref() == port["protocol"].as_str())?.container_port.into())
        })?;
        Some(
            json!({"name": port["name"].text(), "port": number, "protocol": port["protocol"], "appProtocol": port["appProtocol"]}),
        )
    };
    spec["ports"].items().iter().filter_map(port).collect()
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
    #[test]
    fn an_address_is_published_in_its_usual_spelling() {
        let read = |text| super::parse_address(text).map(|address| address.to_string());
        assert_eq!(["10.0.0.1", "010.0.0.01", "::ffff:10.0.0.1"].map(|text| read(text).unwrap()), ["10.0.0.1"; 3]);
        assert_eq!((read("FD00:0::1").unwrap(), read("10.0.0")), ("fd00::1".into(), None));
    }
}
