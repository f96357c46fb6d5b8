//! The node itself.
//!
//! - [`local`] is what the node has, and [`address`] finds its IP addresses.
//! - [`updater`] registers the Node object and keeps it true, with the [`status`] and [`metadata`]
//!   that it should have, and with what it [`sources`] from the rest of the agent.
//! - [`lease`] is the node's heartbeat.
//! - [`cgroups`] keeps the cgroups above the pods'.

mod address;
mod cgroups;
mod lease;
mod local;
mod metadata;
mod sources;
mod status;
mod updater;

pub use self::{
    cgroups::start_qos_cgroups,
    lease::renew_lease_for_ever,
    local::{LocalNode, without_reservations},
    metadata::ProfileState,
    sources::{Readiness, StatusSources},
    status::addresses,
    updater::{NodeUpdater, api_path},
};
