//! The three stages in which an authority or a key is replaced.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Every node finishes one stage before any node starts the next. This is a stored format.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum RotationStage {
    /// Everything trusts the new authority beside the old
    Trust,
    /// The new one signs, and every certificate is replaced
    Sign,
    /// Nothing trusts the old one
    Retire,
}

impl fmt::Display for RotationStage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
