//! The view of a RuntimeClass.

use super::{ObjectMeta, StringMap, kind, view};

kind!(RuntimeClass: node::v1::RuntimeClass);

view! {
    pub struct RuntimeClass {
        pub metadata: ObjectMeta,
        pub handler: String,
        pub scheduling: Scheduling,
    }

    pub struct Scheduling {
        pub node_selector: StringMap,
    }
}
