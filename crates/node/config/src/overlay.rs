//! The settings that a PerformanceProfile lays over all others.

use serde_json::{Map, Value};

use crate::fields::{self, Field};

/// A profile comes from the API, so it has no say in paths, ports, identities, or who may reach the
/// agent.
const OPEN: &str = "allowedUnsafeSysctls containerLogMaxFiles containerLogMaxSize cpuCFSQuota cpuCFSQuotaPeriod \
     cpuManagerPolicy cpuManagerPolicyOptions evictionHard evictionMaxPodGracePeriod \
     evictionMinimumReclaim evictionPressureTransitionPeriod evictionSoft evictionSoftGracePeriod \
     imageGCHighThresholdPercent imageGCLowThresholdPercent imageMaximumGCAge imageMinimumGCAge \
     kubeReserved maxPods memoryManagerPolicy podPidsLimit podsPerCore reservedMemory \
     reservedSystemCPUs shutdownGracePeriod shutdownGracePeriodCriticalPods singleProcessOOMKill \
     systemReserved topologyManagerPolicy topologyManagerScope";

/// Fields of a `KubeletConfiguration`.
pub struct ProfileOverlay<'a> {
    /// What errors name in place of a file.
    pub source: &'a str,
    pub fields: &'a Map<String, Value>,
}

impl ProfileOverlay<'_> {
    pub(crate) fn taken(&self) -> impl Iterator<Item = (&'static Field, &Value)> {
        self.fields
            .iter()
            .filter_map(|(name, value)| Some((open(name)?, value)))
    }

    /// The fields that are left out.
    pub fn ignored(&self) -> impl Iterator<Item = &String> {
        self.fields.keys().filter(|name| open(name).is_none())
    }
}

fn open(name: &str) -> Option<&'static Field> {
    fields::find(name).filter(|_| OPEN.split_whitespace().any(|open| open == name))
}
