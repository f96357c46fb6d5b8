//! Static pods: those that are defined by files on the node, and run with or without an API server.
//!
//! - `manifest_dir.rs` watches `staticPodPath`, and keeps the last good version of each file.
//! - `manifest.rs` reads one file, and fills in what the API server would. `validation.rs` checks
//!   it.
//! - `uid.rs` gives each pod a UID that changes only when its manifest does.
//! - `mirrors.rs` shows each static pod in the API, as a mirror pod.

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

mod manifest;
mod manifest_dir;
pub mod mirrors;
mod uid;
mod validation;

pub use manifest_dir::{ManifestDir, StaticPods};
