//! A view of nothing but a Node's taints, for the controllers that read every node at once.

use k8s_openapi::api::core::v1 as api;

use super::node::Taint;
use super::{kind, view};

kind!(NodeTaints: core::v1::Node);

view! {
    pub struct NodeTaints {
        spec: Spec,
    }

    struct Spec {
        taints: Vec<Taint>,
    }
}

impl NodeTaints {
    /// See [`Taint::untimed`].
    pub fn untimed(&self) -> Vec<api::Taint> {
        self.spec.taints.iter().map(Taint::untimed).collect()
    }
}
