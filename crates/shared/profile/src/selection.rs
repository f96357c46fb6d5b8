//! Decides which profile applies to a node.
//!
//! Profiles are taken as JSON here, so that one that is invalid still selects its nodes, and those
//! can report what is wrong with it.

use plimsoll_model::selectors::Labels;
use serde_json::Value;

/// The path of the profiles' collection in the API.
pub const PROFILES_PATH: &str = "/apis/performance.openshift.io/v2/performanceprofiles";

/// Whether the profile's `nodeSelector` matches a node's labels. An empty one matches no node.
pub fn matches_node(profile: &Value, node_labels: &Labels) -> bool {
    let Some(selector) = profile["spec"]["nodeSelector"].as_object() else {
        return false;
    };
    let has_label =
        |(key, value): (&String, &Value)| node_labels.get(key).is_some_and(|own| value == own);
    !selector.is_empty() && selector.iter().all(has_label)
}

/// Of the profiles that match a node, the oldest applies, so that a new one changes nothing there.
pub fn profile_for_node<'a>(
    profiles: impl IntoIterator<Item = &'a Value>,
    node_labels: &Labels,
) -> Option<&'a Value> {
    profiles
        .into_iter()
        .filter(|profile| matches_node(profile, node_labels))
        .min_by_key(|profile| {
            let metadata = &profile["metadata"];
            (
                metadata["creationTimestamp"].as_str(),
                metadata["name"].as_str(),
            )
        })
}
