//! Decides which pods are to be on the node, and gives each a worker.
//!
//! - [`sync_loop`] is the one task that does so. It takes in events, and never waits for anything
//!   else. So a slow API server delays no pod's stop, and delays admissions and resizes only while
//!   a rejection is being confirmed.
//! - [`config`] holds the pods that the API server and the static pod manifests ask for.
//! - [`manager`] reacts to each event, and [`sync`] then brings the affected [`workers`] in line.
//! - [`admitter`] decides on a new pod by the rules in [`admission`], [`predicates`] and
//!   [`preemption`], and [`queue`] keeps the order of those decisions. [`resize`] grants new sizes.
//! - [`orphans`] removes what no source wants, and [`takeover`] checks kubelet's pods at start.
//!
//! The rest of the agent reaches all this through a [`PodManagerHandle`].

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

mod admission;
mod admitter;
mod config;
mod handle;
mod manager;
mod orphans;
mod predicates;
mod preemption;
mod queue;
mod resize;
mod sync;
mod sync_loop;
mod takeover;
#[cfg(test)]
mod tests;
mod workers;

pub use self::{
    admitter::Admitter,
    handle::{PodManagerHandle, channel},
    manager::PodManager,
    sync_loop::SyncLoop,
    takeover::TakeoverError,
    workers::Workers,
};
