//! The life of one pod, from its admission to the removal of its last file.
//!
//! Each pod has a [`worker`], a task that repeats four steps whenever something may have changed:
//!
//! 1. [`observe`] asks the runtime what there is of the pod.
//! 2. [`plan`] decides what to do, from the [`state`] that the worker has gathered. It is a pure
//!    module, which decides on containers, probes, volumes, deadlines and termination.
//! 3. [`execute`] carries out each [`action`] of the plan in a task of its own.
//! 4. [`status`] computes the pod's status, and writes it to the API server.

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

mod action;
mod adopt;
mod api_status;
mod desired;
pub mod execute;
#[cfg(test)]
pub mod extremes;
mod lifecycle;
#[cfg(test)]
mod model;
pub mod observe;
mod observed;
mod plan;
mod probes;
mod restart_policy;
mod state;
mod status;
mod wake_up;
pub mod worker;

pub use api_status::{ApiStatus, reported_terminal_phase};
pub use desired::{DesiredPod, KillRequest, PendingReason};
