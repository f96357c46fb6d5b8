//! End-to-end tests: the real kubectl, API server and containerd, in `plimsoll sandbox --offline`.
//! They need root.
//!
//! | Setting | Effect |
//! |---|---|
//! | `PLIMSOLL_TEST_UPSTREAM=node` | Run on kubelet. Add `--skip ours::`: modules named `ours` test what only we do |
//! | `PLIMSOLL_TEST_LONG=1` | Run the long form of the tests that have one |
#![cfg(test)]

mod changes;
mod clusters;
mod controllers;
mod eviction;
mod faults;
pub mod harness;
mod load;
mod pinning;
mod pods;
mod profile;
mod sandbox;
mod scheduler;
mod server;
mod stats;
mod top;
mod validation;
