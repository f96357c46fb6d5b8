//! The controllers that tidy up, count, and give each namespace what it needs.

#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

pub mod accounts;
pub mod garbage;
pub mod namespaces;
pub mod pods;
pub mod quota;
pub mod roles;
