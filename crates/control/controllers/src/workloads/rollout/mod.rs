//! What the rollouts of Deployments and DeploymentConfigs share. All of it is pure.
//!
//! A *set* here is a ReplicaSet or a ReplicationController. The *new* set has the current template,
//! and all others are *old*.

pub mod scaling;
pub mod status;

use crate::error::Error;

/// Whether the API server refused to create a set for a reason that a retry is unlikely to cure,
/// such as a quota or an invalid template. The owner's status then tells the user.
pub fn is_refusal(error: &Error) -> bool {
    matches!(error.code(), Some(400 | 403 | 422))
}
