//! A pod's phase.

use std::fmt;

use k8s_openapi::api::core::v1::PodStatus;
use serde::{Deserialize, Serialize};

/// The value of a pod's `status.phase`. A pod that has none yet is `Pending`.
#[derive(
    Clone, Copy, Debug, Default, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize,
)]
pub enum PodPhase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    /// The API's `Unknown`, and any phase that a later version adds.
    #[serde(other)]
    Unknown,
}

impl PodPhase {
    /// The phase in a pod's status.
    pub fn of(status: &PodStatus) -> Self {
        Self::from_api(status.phase.as_deref())
    }

    /// Reads the optional string that the API's types hold.
    pub fn from_api(phase: Option<&str>) -> Self {
        match phase {
            None | Some("Pending") => Self::Pending,
            Some("Running") => Self::Running,
            Some("Succeeded") => Self::Succeeded,
            Some("Failed") => Self::Failed,
            Some(_) => Self::Unknown,
        }
    }

    /// Whether the pod has ended for good: none of its containers will run again.
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }

    /// The API's spelling.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "Pending",
            Self::Running => "Running",
            Self::Succeeded => "Succeeded",
            Self::Failed => "Failed",
            Self::Unknown => "Unknown",
        }
    }
}

impl fmt::Display for PodPhase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_spelling_agrees() {
        for name in ["Pending", "Running", "Succeeded", "Failed", "Unknown"] {
            let phase = PodPhase::from_api(Some(name));
            assert_eq!(phase.to_string(), name);
            assert_eq!(json!(phase), name);
            assert_eq!(PodPhase::deserialize(json!(name)).unwrap(), phase);
            assert_eq!(phase.is_terminal(), ["Succeeded", "Failed"].contains(&name));
        }
    }

    #[test]
    fn a_missing_phase_is_pending_and_a_new_one_is_unknown() {
        assert_eq!(PodPhase::of(&PodStatus::default()), PodPhase::Pending);
        assert_eq!(PodPhase::from_api(Some("New")), PodPhase::Unknown);
        assert_eq!(
            PodPhase::deserialize(json!("New")).unwrap(),
            PodPhase::Unknown
        );
    }
}
