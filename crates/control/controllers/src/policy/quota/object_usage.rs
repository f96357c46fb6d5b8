//! What a Service, a volume claim and a resource claim use of a quota.

use plimsoll_model::Quantity;

use super::amounts::{Amounts, quantity};
use crate::views::persistent_volume_claim::PersistentVolumeClaim;
use crate::views::resource_claim::{AllocationMode, ResourceClaim};
use crate::views::service::{Service, ServiceType};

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

pub fn service_usage(Service { spec, .. }: &Service) -> Amounts {
    let node_ports = match spec.r#type {
        ServiceType::LoadBalancer if spec.allocate_load_balancer_node_ports == Some(false) => {
            spec.ports.iter().filter(|port| port.node_port != 0).count()
        }
        ServiceType::LoadBalancer | ServiceType::NodePort => spec.ports.len(),
        ServiceType::ClusterIp | ServiceType::ExternalName => 0,
    };
    let is_load_balancer = spec.r#type == ServiceType::LoadBalancer;
    let mut usage = Amounts::default();
    usage.count("services", 1);
    usage.count("count/services", 1);
    usage.count("services.nodeports", node_ports);
    usage.count("services.loadbalancers", is_load_balancer.into());
    usage
}

pub fn is_used_by_claims(name: &str) -> bool {
    let in_any_class = name
        .rsplit_once(BY_STORAGE_CLASS)
        .map_or(name, |(_, rest)| rest);
    name == "count/persistentvolumeclaims"
        || ["persistentvolumeclaims", "requests.storage"].contains(&in_any_class)
}

pub fn claim_usage(claim: &PersistentVolumeClaim) -> Amounts {
    let bytes = |list| Quantity::from_value(quantity(list, "storage").value());
    // An expansion that was taken back may have used the space all the same.
    let size = bytes(&claim.spec.resources.requests).max(bytes(&claim.status.allocated_resources));
    let mut usage = Amounts::default();
    usage.count("count/persistentvolumeclaims", 1);
    usage.count("persistentvolumeclaims", 1);
    usage.add("requests.storage", size);
    let class = claim.storage_class();
    if !class.is_empty() {
        usage.count(
            &format!("{class}{BY_STORAGE_CLASS}persistentvolumeclaims"),
            1,
        );
        usage.add(&format!("{class}{BY_STORAGE_CLASS}requests.storage"), size);
    }
    usage
}

pub fn is_used_by_resource_claims(name: &str) -> bool {
    name.ends_with(BY_DEVICE_CLASS)
}

pub fn resource_claim_usage(claim: &ResourceClaim) -> Amounts {
    let mut usage = Amounts::default();
    for request in &claim.spec.devices.requests {
        // Any of the alternatives may be the one that is granted, so each class counts with its
        // largest.
        let mut most = Amounts::default();
        for choice in request.first_available.iter().chain(&request.exactly) {
            let devices = match choice.allocation_mode {
                AllocationMode::ExactCount => choice.count,
                AllocationMode::All => ALL_DEVICES,
                AllocationMode::Unknown => 0,
            };
            let name = format!("{}{BY_DEVICE_CLASS}", choice.device_class_name);
            most.raise(&name, Quantity::from_value(devices));
        }
        usage.add_all(&most);
    }
    usage
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::view;

    #[test]
    fn a_claim_counts_under_its_class_with_the_larger_of_its_sizes() {
        let usage = claim_usage(&view(&json!({
            "spec": {"storageClassName": "fast", "resources": {"requests": {"storage": "1500m"}}},
            "status": {"allocatedResources": {"storage": "1"}},
        })));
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
        let some = |class: &str, count: i64| {
            let mode = "ExactCount";
            json!({"deviceClassName": class, "allocationMode": mode, "count": count})
        };
        let requests = json!([
            {"exactly": some("gpu", 2)},
            {"exactly": {"deviceClassName": "nic", "allocationMode": "All"}},
            {"firstAvailable": [some("gpu", 1), some("gpu", 4), some("huge", i64::MAX)]},
            {"exactly": some("huge", i64::MAX)},
        ]);
        let usage =
            resource_claim_usage(&view(&json!({"spec": {"devices": {"requests": requests}}})));
        let devices = ["gpu", "nic", "huge"]
            .map(|class| usage.get(&format!("{class}{BY_DEVICE_CLASS}")).value());
        assert_eq!(devices, [6, 32, i64::MAX]);
    }
}
