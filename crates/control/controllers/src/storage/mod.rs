//! The controllers of PersistentVolumes and their claims.

#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

mod annotations;
pub mod binder;
pub mod ephemeral;
#[cfg(test)]
mod fixtures;
pub mod local;
pub mod protection;
