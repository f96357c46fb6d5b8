//! The controllers that notice a node's failure and move its pods off it, and that sum up nodes' profiles.

pub mod eviction;
pub mod health;
pub mod profiles;
mod zones;

use k8s_openapi::api::core::v1::Taint;

use crate::engine::Object;

pub fn taints(node: &Object) -> Vec<Taint> {
    #[derive(Default, serde::Deserialize)]
    #[serde(default)]
    struct Part {
        spec: Option<Box<Part>>,
        taints: Vec<Taint>,
    }
    node.parse::<Part>().ok().and_then(|node| node.spec).map(|spec| spec.taints).unwrap_or_default()
}
