//! What the agent knows about the container runtime as a whole. The calls themselves are all in
//! [`plimsoll_cri::RuntimeClient`].
//!
//! - [`health`] follows whether the runtime and its network are up.
//! - [`relist`] lists all the pods in it.
//! - [`processes`] watches its containers' processes through the kernel.
//! - [`labels`] names what the agent records on sandboxes and containers.
//! - [`starts`] paces the starts of sandboxes and containers.
//! - [`instrumented`] counts the calls that are made for pods, and reports those that hang.

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

mod health;
mod instrumented;
pub mod labels;
pub mod processes;
pub mod relist;
mod starts;

pub use health::{RuntimeHealth, monitor_health};
pub use instrumented::InstrumentedRuntime;
pub use starts::StartLimiter;
