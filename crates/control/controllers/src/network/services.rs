//! The EndpointSlices of each Service that selects pods.

use super::backends::{self, Backend};
use super::slices::{self, Wanted};
use crate::engine::*;

const MANAGER: &str = "endpointslice-controller.k8s.io";
const ZONE: &str = "topology.kubernetes.io/zone";

pub fn start(cx: &Rc<Context>) {
    backends::follow(cx);
    slices::follow(cx, MANAGER);
    cx.on(NODES, |cx, change| {
        if change.alters(|node| node.label(ZONE).to_owned()) {
            cx.store
                .on_node(change.object.name())
                .iter()
                .for_each(|pod| cx.wake_selecting(SERVICES, pod));
        }
    });
    cx.reconcile(SERVICES, reconcile);
}

async fn reconcile(cx: &Context, service: &Rc<Object>) -> Outcome {
    let (whole, mut wanted) = (service.json(), Wanted::default());
    let spec = &whole["spec"];
    // As upstream, the slices that it has from before stay until its user removes them.
    if !backends::has_backends(service, spec) {
        return Ok(());
    }
    let modes = ["topology-mode", "topology-aware-hints"]
        .map(|it| &whole["metadata"]["annotations"][format!("service.kubernetes.io/{it}")]);
    if modes
        .iter()
        .any(|mode| mode.text().eq_ignore_ascii_case("auto"))
    {
        let message = "The topology mode Auto is not supported, so all zones are used. Set \
                       spec.trafficDistribution instead.";
        cx.warn(service, "TopologyAwareHintsDisabled", message.into());
    }
    let takes_all = spec["publishNotReadyAddresses"] == true;
    for family in spec["ipFamilies"].items().iter().map(Json::text) {
        let mut found = backends::addresses(cx, service, family);
        found
            .retain(|(object, _)| takes_all || cx.store.named(NODES, &object.pod().node).is_some());
        for (ports, members) in backends::by_ports(spec, &found) {
            wanted.add(
                family,
                ports,
                members
                    .into_iter()
                    .map(|backend| endpoint(cx, service, spec, backend)),
            );
        }
        if !wanted.has(family) {
            wanted.add(family, Vec::new(), None);
        }
    }
    slices::publish(
        cx,
        MANAGER,
        &service.key,
        Some((service, backends::labels(service, spec))),
        wanted,
    )
    .await
}

fn endpoint(cx: &Context, service: &Object, spec: &Value, (object, ip): &Backend) -> Value {
    let (pod, is_leaving) = (object.pod(), object.deleted.is_some());
    let node = cx.store.named(NODES, &pod.node);
    let zone = node
        .as_ref()
        .map(|node| node.label(ZONE))
        .filter(|zone| !zone.is_empty());
    let is_ready = spec["publishNotReadyAddresses"] == true || (pod.is_ready && !is_leaving);
    let node_name = Some(&pod.node).filter(|name| !name.is_empty());
    let mut endpoint = json!({
        "addresses": [ip], "conditions": {"ready": is_ready, "serving": pod.is_ready, "terminating": is_leaving},
        "hostname": backends::hostname(service, pod), "nodeName": node_name, "zone": zone, "targetRef": object.reference(),
    });
    if let Some(zone) = zone.filter(|_| is_ready && !spec["trafficDistribution"].is_null()) {
        endpoint["hints"]["forZones"] = json!([{"name": zone}]);
    }
    if is_ready && node_name.is_some() && spec["trafficDistribution"] == "PreferSameNode" {
        endpoint["hints"]["forNodes"] = json!([{"name": pod.node}]);
    }
    endpoint
}
