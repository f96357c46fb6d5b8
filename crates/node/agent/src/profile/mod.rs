//! The node's PerformanceProfile.
//!
//! A profile comes into force at one point only: the agent's start, from a copy on disk. So
//! settings never change in a running agent, and a reboot takes the same path.
//!
//! - [`active`] loads that copy, and [`host`] tunes the host for it.
//! - [`watch`] follows the profiles in the API. When another one selects the node, [`evaluate`]
//!   checks and stores it, and the agent starts again, which pods don't notice.

mod active;
mod error;
mod evaluate;
mod host;
mod watch;

pub use self::{active::ActiveProfile, watch::ProfileWatcher};
