//! The view of a ControllerRevision.

use super::{ObjectMeta, kind, view};
use crate::json::{Opaque, Preserved};

kind!(ControllerRevision: apps::v1::ControllerRevision);

view! {
    pub struct ControllerRevision {
        pub metadata: ObjectMeta,
        pub revision: i64,
        pub data: Preserved<Opaque>,
    }
}
