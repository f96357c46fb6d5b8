//! The controllers that keep pods running.

pub mod autoscaler;
mod brakes;
pub mod budget;
pub mod cron;
pub mod daemon_set;
pub mod deployment;
pub mod deployment_config;
mod history;
pub mod job;
mod ownership;
mod pod_set;
mod ranking;
pub mod replica_set;
mod rollout;
pub mod stateful_set;

pub use self::pod_set::digest;
