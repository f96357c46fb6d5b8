//! What a node's agent reports about its profile, in an annotation on the Node.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::spec::KUBELET_CONFIG_ANNOTATION;

/// Other releases read its JSON from the Node, so add fields but change no serialised name.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProfileReport {
    /// The profile's name.
    pub name: String,
    /// The [`fingerprint`] of the version that the report is about.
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

/// A hash of all parts of a profile that have an effect. The profile's generation wouldn't do,
/// since it doesn't cover the annotation.
///
/// The hash is FNV-1a, because agents and controllers of different releases must agree on it.
pub fn fingerprint(profile: &Value) -> String {
    const OFFSET_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
    const PRIME: u64 = 0x100_0000_01b3;

    let annotation = &profile["metadata"]["annotations"][KUBELET_CONFIG_ANNOTATION];
    let mut hash = OFFSET_BASIS;
    for byte in json!([profile["spec"], annotation]).to_string().bytes() {
        hash = (hash ^ u64::from(byte)).wrapping_mul(PRIME);
    }
    format!("{hash:016x}")
}
