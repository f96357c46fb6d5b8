//! The controllers of the objects that set limits on workloads.

#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

pub mod admission_status;
pub mod autoscaler;
pub mod disruption;
pub mod quota;
