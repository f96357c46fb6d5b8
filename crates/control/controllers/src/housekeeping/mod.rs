//! The controllers that delete what is left over: a deleted namespace's contents, objects whose
//! owners are gone, and pods that no node will remove.

#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

pub mod garbage_collector;
pub mod namespace;
pub mod pod_gc;
