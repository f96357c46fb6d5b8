//! End-to-end tests of the `plimsoll` binary, with the real kubectl, API server and containerd, in
//! `plimsoll sandbox --offline`. They need root. `scripts/e2e` runs them, and [`harness`] says how
//! to write one.
//!
//! | Variable | Effect |
//! |---|---|
//! | `PLIMSOLL_TEST_UPSTREAM=node` | Runs on kubelet |
//! | `PLIMSOLL_TEST_LONG=1` | Runs the long form of the tests that have one |
//!
//! Modules named `ours`, and scenarios named `ours_*`, test what only we do. On upstream's
//! programs, add `--skip ::ours`.
#![cfg(test)]

mod changes;
mod clusters;
mod conformance;
mod controllers;
mod credentials;
mod eviction;
mod faults;
mod load;
mod logging;
mod newer_fields;
mod pinning;
mod pods;
mod profile;
mod sandbox;
mod scheduler;
mod server;
mod stats;
mod systemd;
mod top;
mod validation;

use plimsoll_harness as harness;
