//! The controllers that notice a node's failure and move its pods off it, the one that sums up
//! what nodes report about their PerformanceProfile, and the one that sets their caches' TTL.

#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

pub mod lifecycle;
pub mod performance_profile;
pub mod taint_eviction;
pub mod ttl;
