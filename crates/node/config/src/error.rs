//! What can be wrong with a setting's value. The caller adds where the value came from.

use plimsoll_config::duration::DurationError;
use plimsoll_topology::PolicyOptionError;

const NAME_RULE: &str =
    "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";

#[derive(Debug, thiserror::Error)]
pub(crate) enum InvalidValue {
    #[error("expected {expected}, found {found}")]
    WrongType {
        expected: &'static str,
        found: String,
    },
    /// The text doesn't have the syntax that `expected` describes.
    #[error("{text:?} is not {expected}")]
    Malformed {
        text: String,
        expected: &'static str,
    },
    #[error("{text:?} is not KEY{between}VALUE")]
    NotKeyValue { text: String, between: char },
    #[error("{text:?} is not one of {choices}")]
    NotOneOf { text: String, choices: String },
    #[error("{number} is not a whole number from {min} to {max}")]
    OutOfRange {
        number: serde_json::Number,
        min: i64,
        max: i64,
    },
    #[error("{0} is negative")]
    Negative(String),
    #[error("{0:?} is not a valid key: after an optional domain and '/', it takes {NAME_RULE}")]
    LabelKey(String),
    #[error("{0:?} is not a valid value: it takes {NAME_RULE}")]
    LabelValue(String),
    #[error(
        "a node may not give itself the label {0}: use kubectl label, or a name under \
         node.kubernetes.io or kubelet.kubernetes.io"
    )]
    RestrictedLabel(String),
    #[error(
        "{0:?} is not a namespaced sysctl: kernel.shm*, kernel.msg*, kernel.sem, fs.mqueue.* or \
         net.*"
    )]
    HostSysctl(String),
    #[error("{resource} is reserved twice on NUMA node {numa_node}")]
    ReservedTwice { resource: String, numa_node: u32 },
    #[error(transparent)]
    Duration(#[from] DurationError),
    #[error(transparent)]
    CpuPolicyOption(#[from] PolicyOptionError),
    #[error(transparent)]
    Structure(#[from] serde_json::Error),
}

impl InvalidValue {
    pub fn malformed(text: &str, expected: &'static str) -> Self {
        Self::Malformed {
            text: text.to_owned(),
            expected,
        }
    }
}

/// An invalid value, with its position inside a list or a map.
pub(crate) struct InvalidPart {
    /// Such as `[2]` or `.cpu`. Empty for the whole value.
    pub part: String,
    pub cause: InvalidValue,
}

impl From<InvalidValue> for InvalidPart {
    fn from(cause: InvalidValue) -> Self {
        Self {
            part: String::new(),
            cause,
        }
    }
}
