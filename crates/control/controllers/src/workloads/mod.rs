//! The controllers that keep pods running: those of the `apps` group, and their older relatives.
//!
//! | Module | Job |
//! |---|---|
//! | [`replica_set`] | Keeps a number of equal pods, for ReplicaSets and ReplicationControllers |
//! | [`deployment`] | Moves pods from old ReplicaSets to one with the current template |
//! | [`deployment_config`] | Does the same with ReplicationControllers, for OpenShift's kind |
//! | [`stateful_set`] | Keeps numbered pods, each with its own claims |
//! | [`daemon_set`] | Keeps one pod on each eligible node |
//! | [`rollout`] | The sizes and counts that Deployments and DeploymentConfigs share |
//! | [`history`] | The ControllerRevisions of StatefulSets and DaemonSets |
//! | [`backoff`] | Delays the replacement of pods that keep failing |

// Every number here comes from an object that a user wrote.
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]
#![deny(clippy::indexing_slicing)]

mod backoff;
pub mod daemon_set;
pub mod deployment;
pub mod deployment_config;
#[cfg(test)]
mod fixtures;
mod history;
pub mod replica_set;
mod rollout;
pub mod stateful_set;

/// How many old revisions to keep, for a `revisionHistoryLimit`. A negative limit keeps them all.
fn revisions_to_keep(limit: Option<i64>) -> usize {
    usize::try_from(limit.unwrap_or(10)).unwrap_or(usize::MAX)
}

/// A number of objects, as a status holds it.
fn count<T>(objects: impl IntoIterator<Item = T>) -> i64 {
    objects.into_iter().count().try_into().unwrap_or(i64::MAX)
}
