//! The view of an Endpoints object.

use super::endpoint_slice::EndpointPort;
use super::{ObjectMeta, ObjectReference, kind, view};

kind!(Endpoints: core::v1::Endpoints);

view! {
    pub struct Endpoints {
        pub metadata: ObjectMeta,
        pub subsets: Vec<EndpointSubset>,
    }

    pub struct EndpointSubset {
        pub addresses: Vec<EndpointAddress>,
        pub not_ready_addresses: Vec<EndpointAddress>,
        pub ports: Vec<EndpointPort>,
    }

    pub struct EndpointAddress {
        pub ip: String,
        pub hostname: Option<String>,
        pub node_name: Option<String>,
        pub target_ref: Option<ObjectReference>,
    }
}

impl Endpoints {
    /// Whether it serves as a lock for leader election, as was usual before there were Leases.
    pub fn is_leader_lock(&self) -> bool {
        self.metadata
            .annotation("control-plane.alpha.kubernetes.io/leader")
            .is_some()
    }
}
