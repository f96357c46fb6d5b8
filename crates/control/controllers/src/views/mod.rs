//! Typed views of the API's objects. A view names the fields that the controllers read or write.
//!
//! The types of `k8s-openapi` won't do here: they drop the fields of newer versions of Kubernetes,
//! refuse times that the API server accepts, and make every field optional.
//!
//! To add a field, name it as the API does, in snake case. Make it an `Option` if upstream's Go
//! type has a pointer that may be nil, because the API server then tells an absent value from an
//! empty one. A test for each [`Kind`] checks that the API has every field of its view.

mod condition;
mod int_or_string;
mod meta;
#[cfg(test)]
pub mod schema_check;
mod time;

pub mod certificate_signing_request;
pub mod cluster_role;
pub mod cluster_trust_bundle;
pub mod config_map;
pub mod controller_revision;
pub mod cron_job;
pub mod daemon_set;
pub mod deployment;
pub mod deployment_config;
pub mod endpoint_slice;
pub mod endpoints;
pub mod horizontal_pod_autoscaler;
pub mod job;
pub mod metrics;
pub mod namespace;
pub mod node;
pub mod node_taints;
pub mod performance_profile;
pub mod persistent_volume;
pub mod persistent_volume_claim;
pub mod pod;
pub mod pod_disruption_budget;
pub mod pod_secrets;
pub mod pod_template;
pub mod pod_volumes;
pub mod replica_set;
pub mod resource_claim;
pub mod resource_quota;
pub mod runtime_class;
pub mod scalable;
pub mod scale;
pub mod secret;
pub mod service;
pub mod service_account;
pub mod service_cidr;
pub mod stateful_set;
pub mod storage_class;
pub mod validating_admission_policy;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::condition::{Condition, ConditionStatus, Conditions};
pub use self::int_or_string::IntOrString;
pub use self::meta::{
    LiveMetadata, ObjectMeta, ObjectReference, OwnerReference, PartialObject, StringMap,
};
pub use self::time::Time;

/// A view of a whole object.
pub trait Kind: Clone + PartialEq + Serialize + DeserializeOwned {
    /// The kinds of object that it can be read from, such as `Deployment`.
    const KINDS: &[&str];
}

/// Declares views. A field that is absent or null reads as its type's default.
macro_rules! view {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            $($(#[$field_attribute:meta])* $field_visibility:vis $field:ident: $type:ty,)*
        }
    )*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $(#[$attribute])*
        $visibility struct $name {$(
            $(#[$field_attribute])*
            #[serde(deserialize_with = "crate::json::null_as_default")]
            $field_visibility $field: $type,
        )*}
    )*};
}
pub(crate) use view;

/// Makes a view a [`Kind`], for the kinds of these types of `k8s_openapi::api`, and adds the test
/// of its fields. Use it once in a module. A custom resource implements [`Kind`] by hand.
macro_rules! kind {
    ($view:ident: $($($api:ident)::+),+) => {
        impl $crate::views::Kind for $view {
            const KINDS: &[&str] =
                &[$(<k8s_openapi::api::$($api)::+ as k8s_openapi::Resource>::KIND),+];
        }

        #[test]
        fn the_api_has_every_field_of_the_view() {
            $($crate::views::schema_check::assert_subset::<$view, k8s_openapi::api::$($api)::+>();)+
        }
    };
}
pub(crate) use kind;
