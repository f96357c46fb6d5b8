//! The view of a ClusterTrustBundle. These fields are the same in all its versions.

use super::{ObjectMeta, kind, view};

kind!(ClusterTrustBundle: certificates::v1::ClusterTrustBundle);

view! {
    pub struct ClusterTrustBundle {
        pub metadata: ObjectMeta,
        pub spec: ClusterTrustBundleSpec,
    }

    pub struct ClusterTrustBundleSpec {
        pub signer_name: String,
        /// Certificates in PEM.
        pub trust_bundle: String,
    }
}
