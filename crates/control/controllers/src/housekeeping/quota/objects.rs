//! What a Service, a volume claim and a resource claim use of a quota.

use plimsoll_model::Quantity;

use super::amounts::{Amounts, quantity};
use crate::engine::{Json, Value};
use crate::storage::class_of;

const BY_STORAGE_CLASS: &str = ".storageclass.storage.k8s.io/";
const BY_DEVICE_CLASS: &str = ".deviceclass.resource.k8s.io/devices";
/// A request for all devices counts as the most that one claim can be given.
const ALL_DEVICES: i64 = 32;

pub fn is_used_by_services(name: &str) -> bool {
    [
        "services",
        "count/services",
        "services.nodeports",
        "services.loadbalancers",
    ]
    .contains(&name)
}

pub fn service_usage(service: &Value) -> Amounts {
    let (spec, mut usage) = (&service["spec"], Amounts::default());
    let is_balancer = spec["type"] == "LoadBalancer";
    let has_all = spec["type"] == "NodePort"
        || (is_balancer && spec["allocateLoadBalancerNodePorts"] != false);
    let ports = spec["ports"]
        .items()
        .iter()
        .filter(|port| has_all || (is_balancer && port["nodePort"].int() != 0));
    usage.count("services", 1);
    usage.count("count/services", 1);
    usage.count("services.nodeports", ports.count());
    usage.count("services.loadbalancers", is_balancer.into());
    usage
}

pub fn is_used_by_claims(name: &str) -> bool {
    let in_any_class = name
        .rsplit_once(BY_STORAGE_CLASS)
        .map_or(name, |(_, rest)| rest);
    name == "count/persistentvolumeclaims"
        || ["persistentvolumeclaims", "requests.storage"].contains(&in_any_class)
}

pub fn claim_usage(claim: &Value) -> Amounts {
    let bytes = |list: &Value| Quantity::from_value(quantity(&list["storage"]).value());
    // An expansion that was taken back may have used the space all the same.
    let size = bytes(&claim["spec"]["resources"]["requests"])
        .max(bytes(&claim["status"]["allocatedResources"]));
    let (class, mut usage) = (class_of(claim), Amounts::default());
    usage.count("count/persistentvolumeclaims", 1);
    for prefix in [String::new()]
        .into_iter()
        .chain((!class.is_empty()).then(|| format!("{class}{BY_STORAGE_CLASS}")))
    {
        usage.count(&format!("{prefix}persistentvolumeclaims"), 1);
        usage.add(&format!("{prefix}requests.storage"), size);
    }
    usage
}

pub fn is_used_by_resource_claims(name: &str) -> bool {
    name.ends_with(BY_DEVICE_CLASS)
}

pub fn resource_claim_usage(claim: &Value) -> Amounts {
    let mut usage = Amounts::default();
    for request in claim["spec"]["devices"]["requests"].items() {
        // Any of the alternatives may be the one that is granted, so each class counts with its
        // largest.
        let mut most = Amounts::default();
        for choice in request["firstAvailable"]
            .items()
            .iter()
            .chain(request.get("exactly"))
        {
            let devices = match choice["allocationMode"].text() {
                "ExactCount" => choice["count"].int(),
                "All" => ALL_DEVICES,
                _ => 0,
            };
            most.raise(
                &format!("{}{BY_DEVICE_CLASS}", choice["deviceClassName"].text()),
                Quantity::from_value(devices),
            );
        }
        usage.add_all(&most);
    }
    usage
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::json;

    #[test]
    fn a_claim_counts_under_its_class_with_the_larger_of_its_sizes() {
        let usage = claim_usage(&json!({
            "spec": {"storageClassName": "fast", "resources": {"requests": {"storage": "1500m"}}},
            "status": {"allocatedResources": {"storage": "1"}},
        }));
        let names = [
            "requests.storage",
            "fast.storageclass.storage.k8s.io/requests.storage",
            "persistentvolumeclaims",
        ];
        assert_eq!(
            names.map(|name| (is_used_by_claims(name), usage.get(name).value())),
            [(true, 2), (true, 2), (true, 1)]
        );
    }

    #[test]
    fn devices_count_by_class_and_alternatives_by_their_largest() {
        let some = |class: &str, count: i64| json!({"deviceClassName": class, "allocationMode": "ExactCount", "count": count});
        let requests = json!([
            {"exactly": some("gpu", 2)},
            {"exactly": {"deviceClassName": "nic", "allocationMode": "All"}},
            {"firstAvailable": [some("gpu", 1), some("gpu", 4), some("huge", i64::MAX)]},
            {"exactly": some("huge", i64::MAX)},
        ]);
        let usage = resource_claim_usage(&json!({"spec": {"devices": {"requests": requests}}}));
        let devices = ["gpu", "nic", "huge"]
            .map(|class| usage.get(&format!("{class}{BY_DEVICE_CLASS}")).value());
        assert_eq!(devices, [6, 32, i64::MAX]);
    }
}
