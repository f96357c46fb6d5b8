//! The pods behind a Service, for both of the forms in which they are published.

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
    pods.filter_map(|it| it.pod().ips.iter().find(|ip| family_of(ip) == family).cloned().map(|ip| (it, ip))).collect()
}

pub fn family_of(address: &str) -> &'static str {
    if address.contains(':') { "IPv6" } else { "IPv4" }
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
