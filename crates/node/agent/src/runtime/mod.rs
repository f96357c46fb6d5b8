//! What the agent knows about the container runtime: its health, the pods in it, and the exits of
//! their processes. The calls themselves are in [`plimsoll_cri::RuntimeClient`].

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

pub mod exits;
mod health;
pub mod labels;
mod starts;
pub mod survey;

pub use health::{Health, monitor};
pub use starts::StartLimiter;
