//! What a node's agent reports about its profile, in an annotation on the Node.

use serde::{Deserialize, Serialize};

/// Other releases read its JSON from the Node, so add fields but change no serialised name.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProfileReport {
    /// The profile's name.
    pub name: String,
    /// The fingerprint of the version that the report is about.
    pub fingerprint: String,
    /// Why the profile isn't applied, if it isn't.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The kernel arguments that need a reboot.
    pub pending_arguments: Vec<String>,
    /// The settings that the host didn't accept, although the rest is applied.
    pub notes: Vec<String>,
    /// The fields of the profile's kubelet configuration that a profile can't set.
    pub ignored: Vec<String>,
}

impl ProfileReport {
    pub const ANNOTATION: &str = "plimsoll.io/profile";
}
