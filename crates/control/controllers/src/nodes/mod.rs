//! The controllers that notice a node's failure and move its pods off it, and that sum up nodes'
//! profiles.

mod conditions;
pub mod eviction;
pub mod health;
pub mod profiles;
mod zones;

use k8s_openapi::api::core::v1::Taint;
use serde::Deserialize;

use crate::engine::Object;

/// Without `timeAdded`, which nothing goes by, and which may be a time that `Taint` can't hold.
pub fn taints(node: &Object) -> Vec<Taint> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Node {
        spec: Spec,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Spec {
        taints: Vec<Untimed>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Untimed {
        key: String,
        value: Option<String>,
        effect: String,
    }
    let taints = node
        .parse::<Node>()
        .unwrap_or_default()
        .spec
        .taints
        .into_iter();
    taints
        .map(|Untimed { key, value, effect }| Taint {
            key,
            value,
            effect,
            time_added: None,
        })
        .collect()
}
