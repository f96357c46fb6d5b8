//! The view of a Namespace.

use super::{Conditions, kind, view};

kind!(Namespace: core::v1::Namespace);

view! {
    pub struct Namespace {
        pub spec: NamespaceSpec,
        pub status: NamespaceStatus,
    }

    pub struct NamespaceSpec {
        pub finalizers: Vec<String>,
    }

    pub struct NamespaceStatus {
        pub conditions: Conditions,
    }
}
