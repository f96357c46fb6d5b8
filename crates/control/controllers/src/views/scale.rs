//! The view of the `scale` subresource, which every scalable kind serves in the same form.

use super::{LiveMetadata, kind, view};

kind!(Scale: autoscaling::v1::Scale);

view! {
    pub struct Scale {
        pub metadata: LiveMetadata,
        pub spec: ScaleSpec,
        pub status: ScaleStatus,
    }

    pub struct ScaleSpec {
        pub replicas: i64,
    }

    pub struct ScaleStatus {
        pub replicas: i64,
        /// The label selector of its pods, as text.
        pub selector: String,
    }
}
