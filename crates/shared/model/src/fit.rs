//! Whether a node has room for a pod: the one rule for admission and for scheduling.

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::PodSpec;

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPort {
    address: Address,
    port: Port,
}

/// `None` is every address.
type Address = Option<String>;
/// A number and a protocol.
type Port = (i32, String);

impl PodDemand {
    pub fn of(spec: &PodSpec) -> Self {
        let lasting = items(&spec.init_containers)
            .iter()
            .filter(|init| is_sidecar(init))
            .chain(&spec.containers);
        let ports = lasting
            .flat_map(|container| items(&container.ports))
            .filter_map(|port| {
                Some(HostPort {
                    port: (
                        port.host_port.filter(|port| *port > 0)?,
                        port.protocol.clone().unwrap_or_else(|| "TCP".into()),
                    ),
                    address: port
                        .host_ip
                        .clone()
                        .filter(|ip| !ip.is_empty() && ip != "0.0.0.0"),
                })
            });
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FitError {
    /// In the units of [`Resources`]. `pods` is a resource too.
    Insufficient {
        resource: String,
        requested: i64,
        used: i64,
        capacity: i64,
    },
    PortConflict,
}

impl NodeUsage {
    pub fn add(&mut self, demand: &PodDemand) {
        self.pods = self.pods.saturating_add(1);
        self.requests.add(&demand.requests);
        for HostPort { address, port } in &demand.ports {
            self.ports
                .entry(port.clone())
                .or_default()
                .insert(address.clone());
        }
    }

    pub fn requests(&self) -> &Resources {
        &self.requests
    }

    /// Every reason why `demand` doesn't fit beside these pods. None means that it does.
    pub fn fit_errors(&self, demand: &PodDemand, allocatable: &Resources) -> Vec<FitError> {
        let amounts = demand
            .requests
            .iter()
            .map(|(name, requested)| (name, requested, self.requests.get(name)));
        let short = [("pods", 1, self.pods)]
            .into_iter()
            .chain(amounts)
            .filter_map(|(name, requested, used)| {
                let capacity = allocatable.get(name);
                (requested > 0 && requested > capacity.saturating_sub(used)).then(|| {
                    FitError::Insufficient {
                        resource: name.into(),
                        requested,
                        used,
                        capacity,
                    }
                })
            });
        let taken = demand.ports.iter().any(|HostPort { address, port }| {
            self.ports.get(port).is_some_and(|held| {
                address.is_none() || held.contains(&None) || held.contains(address)
            })
        });
        short
            .chain(taken.then_some(FitError::PortConflict))
            .collect()
    }
}

impl<'a> FromIterator<&'a PodDemand> for NodeUsage {
    fn from_iter<I: IntoIterator<Item = &'a PodDemand>>(demands: I) -> Self {
        let mut usage = Self::default();
        demands.into_iter().for_each(|demand| usage.add(demand));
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
