//! Why a profile can't be applied.

use std::io;

use plimsoll_profile::InvalidField;

/// A message names at most this many of a profile's invalid fields.
const MAX_FIELDS_NAMED: usize = 5;
/// Reservations must leave pods this much memory.
pub const MIN_MEMORY_FOR_PODS: i64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ProfileError {
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
    #[error("{}", name_fields(.0))]
    Invalid(Vec<InvalidField>),
    /// The agent's settings, with the profile's on top, are invalid.
    #[error(transparent)]
    Settings(#[from] plimsoll_node_config::Error),
    #[error(
        "kubeReserved, systemReserved and evictionHard take {} MiB of this host's {}, and must \
         leave {}",
        .reserved >> 20,
        .total >> 20,
        MIN_MEMORY_FOR_PODS >> 20
    )]
    TooMuchReserved { reserved: i64, total: i64 },
    #[error(transparent)]
    Host(#[from] plimsoll_node_host::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl ProfileError {
    /// Fails if there is any invalid field.
    pub fn check(invalid: Vec<InvalidField>) -> Result<(), Self> {
        if invalid.is_empty() {
            Ok(())
        } else {
            Err(Self::Invalid(invalid))
        }
    }
}

fn name_fields(fields: &[InvalidField]) -> String {
    let named = fields
        .iter()
        .take(MAX_FIELDS_NAMED)
        .map(InvalidField::to_string);
    Vec::from_iter(named).join("; ")
}
