//! Decides whether a node has room for a pod. The scheduler's filter and the agent's admission both
//! use this rule.

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{ContainerPort, PodSpec};

use crate::{
    Resources, items,
    requests::{is_sidecar, pod_requests},
};

/// What a pod takes from its node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodDemand {
    pub requests: Resources,
    pub ports: Vec<HostPort>,
}

/// A port that a pod holds on its node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPort {
    address: Address,
    port: Port,
}

/// A host IP. `None` stands for all of the node's addresses.
type Address = Option<String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Port {
    number: i32,
    protocol: String,
}

impl HostPort {
    fn of(port: &ContainerPort) -> Option<Self> {
        let number = port.host_port.filter(|number| *number > 0)?;
        let protocol = port.protocol.clone().unwrap_or_else(|| "TCP".into());
        let address = port.host_ip.clone();
        Some(Self {
            address: address.filter(|ip| !ip.is_empty() && ip != "0.0.0.0"),
            port: Port { number, protocol },
        })
    }
}

impl PodDemand {
    pub fn of(spec: &PodSpec) -> Self {
        // Other init containers hold no port while the pod runs.
        let sidecars = items(&spec.init_containers)
            .iter()
            .filter(|it| is_sidecar(it));
        let ports = sidecars
            .chain(&spec.containers)
            .flat_map(|container| items(&container.ports))
            .filter_map(HostPort::of);
        Self {
            requests: pod_requests(spec),
            ports: ports.collect(),
        }
    }
}

/// What the pods on a node take together.
#[derive(Clone, Debug, Default)]
pub struct NodeUsage {
    pods: i64,
    requests: Resources,
    ports: BTreeMap<Port, BTreeSet<Address>>,
}

/// A reason why a pod doesn't fit on a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FitError {
    /// The amounts are in the units of [`Resources`]. The number of pods is the resource `pods`.
    Insufficient {
        resource: String,
        requested: i64,
        used: i64,
        capacity: i64,
    },
    /// Another pod holds one of its host ports.
    PortConflict,
}

impl NodeUsage {
    /// Counts one more pod.
    pub fn add(&mut self, demand: &PodDemand) {
        self.pods = self.pods.saturating_add(1);
        self.requests.add(&demand.requests);
        for HostPort { address, port } in &demand.ports {
            let addresses = self.ports.entry(port.clone()).or_default();
            addresses.insert(address.clone());
        }
    }

    pub fn requests(&self) -> &Resources {
        &self.requests
    }

    /// Every reason why `demand` doesn't fit beside these pods. The list is empty if it fits.
    pub fn fit_errors(&self, demand: &PodDemand, allocatable: &Resources) -> Vec<FitError> {
        let mut errors = Vec::new();
        let mut check = |resource: &str, requested: i64, used: i64| {
            let capacity = allocatable.get(resource);
            // A pod that requests none of a resource fits even if the node has overcommitted it.
            if requested > 0 && requested > capacity.saturating_sub(used) {
                let resource = resource.into();
                errors.push(FitError::Insufficient {
                    resource,
                    requested,
                    used,
                    capacity,
                });
            }
        };
        check("pods", 1, self.pods);
        for (resource, requested) in demand.requests.iter() {
            check(resource, requested, self.requests.get(resource));
        }
        if demand.ports.iter().any(|port| self.conflicts_with(port)) {
            errors.push(FitError::PortConflict);
        }
        errors
    }

    fn conflicts_with(&self, HostPort { address, port }: &HostPort) -> bool {
        self.ports
            .get(port)
            .is_some_and(|held| address.is_none() || held.contains(&None) || held.contains(address))
    }
}

impl<'a> FromIterator<&'a PodDemand> for NodeUsage {
    fn from_iter<I: IntoIterator<Item = &'a PodDemand>>(demands: I) -> Self {
        let mut usage = Self::default();
        for demand in demands {
            usage.add(demand);
        }
        usage
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn demand(container: Value) -> PodDemand {
        PodDemand::of(&from_value(json!({"containers": [container]})).unwrap())
    }

    fn node(cpu: i64, pods: i64) -> Resources {
        Resources {
            cpu,
            memory: 0,
            other: [("pods".into(), pods)].into(),
        }
    }

    #[test]
    fn only_what_is_requested_can_be_short() {
        let big = demand(json!({"resources": {"requests": {"cpu": "1500m"}}}));
        let usage = NodeUsage::from_iter([&big]);
        assert_eq!(usage.fit_errors(&big, &node(3000, 2)), []);
        assert_eq!(usage.fit_errors(&PodDemand::default(), &node(1000, 2)), []);
        let short = |name: &str, requested, used, capacity| FitError::Insufficient {
            resource: name.into(),
            requested,
            used,
            capacity,
        };
        assert_eq!(
            usage.fit_errors(&big, &node(2000, 1)),
            [short("pods", 1, 1, 1), short("cpu", 1500, 1500, 2000)]
        );
    }

    #[test]
    fn host_ports_collide_by_protocol_and_address() {
        let port = |ip, protocol| {
            demand(json!({"ports": [{"hostPort": 80, "hostIP": ip, "protocol": protocol}]}))
        };
        let usage = NodeUsage::from_iter([&port("127.0.0.1", "TCP")]);
        assert_eq!(
            usage.fit_errors(&port("", "TCP"), &node(0, 9)),
            [FitError::PortConflict]
        );
        assert_eq!(usage.fit_errors(&port("127.0.0.2", "TCP"), &node(0, 9)), []);
        assert_eq!(usage.fit_errors(&port("", "UDP"), &node(0, 9)), []);
    }
}
