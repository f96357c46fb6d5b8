//! The view of a Service. The cached `Object` has its selector.

use serde::{Deserialize, Serialize};

use super::{IntOrString, ObjectMeta, kind, view};

kind!(Service: core::v1::Service);

view! {
    pub struct Service {
        pub metadata: ObjectMeta,
        pub spec: ServiceSpec,
    }

    pub struct ServiceSpec {
        pub r#type: ServiceType,
        pub ports: Vec<ServicePort>,
        #[serde(rename = "clusterIP")]
        pub cluster_ip: String,
        pub ip_families: Vec<AddressType>,
        pub publish_not_ready_addresses: bool,
        pub traffic_distribution: Option<TrafficDistribution>,
        pub allocate_load_balancer_node_ports: Option<bool>,
    }

    pub struct ServicePort {
        pub name: String,
        pub protocol: String,
        pub app_protocol: Option<String>,
        pub target_port: IntOrString,
        pub node_port: i64,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ServiceType {
    NodePort,
    LoadBalancer,
    ExternalName,
    #[default]
    #[serde(other, rename = "ClusterIP")]
    ClusterIp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TrafficDistribution {
    PreferSameNode,
    /// Also under its older name, `PreferClose`.
    #[serde(other)]
    PreferSameZone,
}

/// An IP family, or the type of an EndpointSlice's addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum AddressType {
    IPv4,
    IPv6,
    /// Domain names, which only a user's own EndpointSlices have.
    #[default]
    #[serde(other, rename = "FQDN")]
    Fqdn,
}
