//! The view of a ConfigMap.

use super::{ObjectMeta, StringMap, kind, view};

kind!(ConfigMap: core::v1::ConfigMap);

view! {
    pub struct ConfigMap {
        pub metadata: ObjectMeta,
        pub data: StringMap,
    }
}
