//! The view of only `spec.replicas`, for the built-in kinds that have it.

use super::scale::ScaleSpec;
use super::{kind, view};

kind!(Scalable:
    apps::v1::Deployment,
    apps::v1::ReplicaSet,
    apps::v1::StatefulSet,
    core::v1::ReplicationController
);

view! {
    pub struct Scalable {
        pub spec: ScaleSpec,
    }
}
