//! The API objects that affect scheduling, each with only the fields that do.
//!
//! An update that changes none of these fields, such as a node's heartbeat, compares as equal and
//! so costs no further work.

mod affinity;
mod constraints;
mod decode;
mod listers;
mod node;
mod pod;
mod requirements;
mod storage;
mod workloads;

pub(crate) use affinity::AffinityTerm;
pub use constraints::SchedulingConstraints;
pub use decode::{Assignment, DecodedPod, PodDecoder, UnboundState, UnscheduledCondition};
pub use listers::{CachedObject, Lister, Listers};
pub(crate) use node::ImageId;
pub use node::Node;
pub use pod::PodInfo;
pub(crate) use pod::PodMeta;
pub(crate) use requirements::{NonZeroRequests, PodClaim, PodRequirements};
pub use storage::{CsiDriver, CsiNode, CsiStorageCapacity, StorageClass};
pub use workloads::{
    Namespace, PodDisruptionBudget, ReplicaSet, ReplicationController, Service, StatefulSet,
};

/// Declares parts of API objects, in which any field may be absent.
macro_rules! api_structs {
    ($(
        $(#[$struct_attribute:meta])*
        struct $name:ident { $($field:ident: $type:ty,)* }
    )*) => {$(
        $(#[$struct_attribute])*
        #[derive(Debug, Default, serde::Deserialize, PartialEq)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {
            $(pub(crate) $field: $type,)*
        }
    )*};
}
use api_structs;

api_structs! {
    /// The metadata of an object whose labels don't matter.
    struct ObjectName {
        namespace: String,
        name: String,
    }
}
