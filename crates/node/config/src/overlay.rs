//! The settings that a PerformanceProfile applies over all others.

use serde_json::{Map, Value};

use crate::fields::{self, Field};

/// The fields that a profile may set. A profile comes from the API, so it can't change paths,
/// ports, identities, or who may reach the agent.
const ALLOWED_FIELDS: &[&str] = &[
    "allowedUnsafeSysctls",
    "containerLogMaxFiles",
    "containerLogMaxSize",
    "cpuCFSQuota",
    "cpuCFSQuotaPeriod",
    "cpuManagerPolicy",
    "cpuManagerPolicyOptions",
    "evictionHard",
    "evictionMaxPodGracePeriod",
    "evictionMinimumReclaim",
    "evictionPressureTransitionPeriod",
    "evictionSoft",
    "evictionSoftGracePeriod",
    "imageGCHighThresholdPercent",
    "imageGCLowThresholdPercent",
    "imageMaximumGCAge",
    "imageMinimumGCAge",
    "kubeReserved",
    "maxPods",
    "memoryManagerPolicy",
    "podPidsLimit",
    "podsPerCore",
    "reservedMemory",
    "reservedSystemCPUs",
    "shutdownGracePeriod",
    "shutdownGracePeriodCriticalPods",
    "singleProcessOOMKill",
    "systemReserved",
    "topologyManagerPolicy",
    "topologyManagerScope",
];

/// The `KubeletConfiguration` fields that a profile asks for.
pub struct ProfileOverlay<'a> {
    /// The name that errors give in place of a file's.
    pub source: &'a str,
    pub fields: &'a Map<String, Value>,
}

impl ProfileOverlay<'_> {
    /// The fields that a profile may set, with their values.
    pub(crate) fn allowed(&self) -> impl Iterator<Item = (&'static Field, &Value)> {
        self.fields
            .iter()
            .filter_map(|(name, value)| Some((allowed_field(name)?, value)))
    }

    /// The names of the fields that a profile may not set.
    pub fn ignored(&self) -> impl Iterator<Item = &String> {
        self.fields
            .keys()
            .filter(|name| allowed_field(name).is_none())
    }
}

fn allowed_field(name: &str) -> Option<&'static Field> {
    fields::find(name).filter(|_| ALLOWED_FIELDS.contains(&name))
}
