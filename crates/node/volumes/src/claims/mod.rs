//! Resolves a pod's claim to a PersistentVolume, and records the result in the pod's directory.

mod bound_volume;
mod lookup;

pub use bound_volume::{BoundSource, BoundVolume, UnsupportedVolume, is_recorded_by_any_pod};
pub use lookup::{ClaimError, claim_name, get_bound_volume};
