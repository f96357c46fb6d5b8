//! The view of a PerformanceProfile. The crate `plimsoll-profile` reads the rest of its spec.

use super::{Conditions, Kind, StringMap, view};
use crate::json::Lenient;

view! {
    pub struct PerformanceProfile {
        pub spec: PerformanceProfileSpec,
        /// The API server doesn't check it, so one that can't be read is replaced.
        pub status: Lenient<PerformanceProfileStatus>,
    }

    pub struct PerformanceProfileSpec {
        pub node_selector: StringMap,
    }

    pub struct PerformanceProfileStatus {
        pub conditions: Conditions,
        pub observed_generation: i64,
        pub runtime_class: Option<String>,
        /// These three lists are written even if they are empty.
        pub ignored_fields: Option<Vec<String>>,
        pub pending_reboot: Option<Vec<PendingReboot>>,
        pub notes: Option<Vec<String>>,
    }

    /// Nodes that need the same kernel arguments.
    pub struct PendingReboot {
        pub nodes: Vec<String>,
        pub kernel_arguments: Vec<String>,
    }
}

impl Kind for PerformanceProfile {
    const KINDS: &[&str] = &["PerformanceProfile"];
}
