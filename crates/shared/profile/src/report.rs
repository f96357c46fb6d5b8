//! What a node says of its profile, and which profile that is.

use plimsoll_model::selectors::Labels;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::spec::KUBELET;

pub const PROFILES_PATH: &str = "/apis/performance.openshift.io/v2/performanceprofiles";

/// Its JSON is on the Node, where other releases read it: add fields, and change none.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProfileReport {
    pub name: String,
    /// Of the version that this is about.
    pub fingerprint: String,
    /// Why it isn't in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub pending_arguments: Vec<String>,
    /// What the host didn't take, though the rest is in force.
    pub notes: Vec<String>,
    /// The fields of the annotation that a profile can't set.
    pub ignored: Vec<String>,
}

impl ProfileReport {
    pub const ANNOTATION: &str = "plimsoll.io/profile";
}

/// Stands for all of a profile that acts. Its generation doesn't, since that leaves out the
/// annotation.
pub fn fingerprint(profile: &Value) -> String {
    let text = serde_json::json!([profile["spec"], profile["metadata"]["annotations"][KUBELET]])
        .to_string();
    let hash = text.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    format!("{hash:016x}")
}

pub fn matches_node(profile: &Value, node: &Labels) -> bool {
    let selector = profile["spec"]["nodeSelector"]
        .as_object()
        .filter(|selector| !selector.is_empty());
    selector.is_some_and(|all| {
        all.iter()
            .all(|(key, value)| node.get(key).is_some_and(|own| value == own))
    })
}

/// Of several that select a node, the oldest counts, so that a new one changes nothing there.
pub fn profile_for_node<'a>(
    profiles: impl IntoIterator<Item = &'a Value>,
    node: &Labels,
) -> Option<&'a Value> {
    let age = |profile: &&'a Value| {
        ["creationTimestamp", "name"].map(|field| profile["metadata"][field].as_str())
    };
    profiles
        .into_iter()
        .filter(|profile| matches_node(profile, node))
        .min_by_key(age)
}
