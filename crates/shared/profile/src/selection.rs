//! Decides which profile applies to a node.

use plimsoll_model::selectors::Labels;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::spec::KUBELET_CONFIG_ANNOTATION;

/// The path of the profiles' collection in the API.
pub const PROFILES_PATH: &str = "/apis/performance.openshift.io/v2/performanceprofiles";

/// A profile as the API server has it, not checked yet. An invalid profile still selects its nodes,
/// so that they can report what is wrong with it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(transparent)]
pub struct ProfileObject(pub Value);

impl ProfileObject {
    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }

    /// Whether its `nodeSelector` matches a node's labels. An empty one matches no node.
    pub fn matches_node(&self, node_labels: &Labels) -> bool {
        let Some(selector) = self.0["spec"]["nodeSelector"].as_object() else {
            return false;
        };
        let has_label =
            |(key, value): (&String, &Value)| node_labels.get(key).is_some_and(|own| value == own);
        !selector.is_empty() && selector.iter().all(has_label)
    }

    /// A hash of all its parts that have an effect. Its generation wouldn't do, since that doesn't
    /// cover the annotation.
    ///
    /// The hash is FNV-1a, because agents and controllers of different releases must agree on it.
    pub fn fingerprint(&self) -> String {
        const OFFSET_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
        const PRIME: u64 = 0x100_0000_01b3;

        let annotation = &self.0["metadata"]["annotations"][KUBELET_CONFIG_ANNOTATION];
        let mut hash = OFFSET_BASIS;
        for byte in json!([self.0["spec"], annotation]).to_string().bytes() {
            hash = (hash ^ u64::from(byte)).wrapping_mul(PRIME);
        }
        format!("{hash:016x}")
    }
}

/// Of the profiles that match a node, the oldest applies, so that a new one changes nothing there.
pub fn profile_for_node<'a>(
    profiles: impl IntoIterator<Item = &'a ProfileObject>,
    node_labels: &Labels,
) -> Option<&'a ProfileObject> {
    profiles
        .into_iter()
        .filter(|profile| profile.matches_node(node_labels))
        .min_by_key(|profile| {
            (
                profile.0["metadata"]["creationTimestamp"].as_str(),
                profile.name(),
            )
        })
}
