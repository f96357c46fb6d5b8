//! Gives containers exclusive CPUs, NUMA memory and devices. It does the work of kubelet's CPU,
//! memory, device and topology managers, by the rules of [`plimsoll_topology`].
//!
//! No checkpoint file records who has what. At start, [`recover`] reads it from the containers.
//!
//! 1. At admission, the [`ResourceManager`] allocates all that a pod needs.
//! 2. Its [`state`] tracks the cpuset that each container may be running on at present.
//! 3. The [`reconcile`] task updates the containers whose cpuset differs from their allocation.
//! 4. A container starts only once it holds a [`reservation`], and no other container may still be
//!    running on its exclusive CPUs.
//! 5. Its [`devices`] are made ready by their plugins, which register on the [`sockets`].

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

mod devices;
mod error;
mod kubelet_checkpoint;
mod manager;
mod policy;
mod reconcile;
mod recover;
mod reservation;
mod sockets;
mod state;

pub use self::{
    error::WAITING_FOR_RESOURCES,
    manager::{ObservedContainer, ResourceManager},
    policy::fit_policy_to_machine,
    reservation::CpusetReservation,
};
