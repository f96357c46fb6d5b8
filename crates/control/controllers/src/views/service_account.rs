//! The view of a ServiceAccount, as the API server has it now. The cache keeps only its metadata.

use super::{LiveMetadata, ObjectReference, kind, view};

kind!(ServiceAccount: core::v1::ServiceAccount);

view! {
    pub struct ServiceAccount {
        pub metadata: LiveMetadata,
        pub secrets: Vec<ObjectReference>,
    }
}
