//! The controllers that keep pods running.

// Every number here comes from an object that a user wrote.
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

pub mod autoscaler;
mod brakes;
pub mod budget;
pub mod cron;
pub mod daemon_set;
pub mod deployment;
pub mod deployment_config;
#[cfg(test)]
mod extremes;
mod history;
pub mod job;
mod ownership;
mod pace;
mod pod_set;
mod ranking;
pub mod replica_set;
mod rollout;
pub mod stateful_set;
mod template;

pub use self::pod_set::digest;
