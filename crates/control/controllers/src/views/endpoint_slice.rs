//! The view of an EndpointSlice.

use super::service::AddressType;
use super::{ObjectMeta, ObjectReference, kind, view};

kind!(EndpointSlice: discovery::v1::EndpointSlice);

view! {
    pub struct EndpointSlice {
        pub metadata: ObjectMeta,
        pub address_type: AddressType,
        pub ports: Vec<EndpointPort>,
        pub endpoints: Vec<Endpoint>,
    }

    /// A port of an EndpointSlice or of an Endpoints object.
    #[derive(Eq, PartialOrd, Ord)]
    pub struct EndpointPort {
        pub name: String,
        pub port: Option<i64>,
        pub protocol: String,
        pub app_protocol: Option<String>,
    }

    pub struct Endpoint {
        pub addresses: Vec<String>,
        pub conditions: EndpointConditions,
        pub hostname: Option<String>,
        pub node_name: Option<String>,
        pub zone: Option<String>,
        pub target_ref: Option<ObjectReference>,
        pub hints: Option<EndpointHints>,
    }

    pub struct EndpointConditions {
        pub ready: Option<bool>,
        pub serving: Option<bool>,
        pub terminating: Option<bool>,
    }

    pub struct EndpointHints {
        pub for_zones: Vec<Hint>,
        pub for_nodes: Vec<Hint>,
    }

    /// A zone or a node whose traffic should go to the endpoint.
    pub struct Hint {
        pub name: String,
    }
}
