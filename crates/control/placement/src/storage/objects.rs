//! What the scheduler keeps of the storage API's objects.

use k8s_openapi::api::core::v1::TopologySelectorTerm;
use plimsoll_model::items;
use plimsoll_model::selectors::Selector;
use plimsoll_model::storage::{PersistentVolumeClaim, StorageSize};

use crate::Node;
use crate::catalog::{Named, fields};

fields! {
    struct Class {
        metadata: Named,
        provisioner: String,
        volume_binding_mode: String,
        allowed_topologies: Vec<TopologySelectorTerm>,
    }
    struct CsiNode { metadata: Named, spec: CsiNodeSpec, }
    struct CsiNodeSpec { drivers: Option<Vec<NodeDriver>>, }
    struct NodeDriver { name: String, allocatable: Attachments, }
    struct Attachments { count: Option<usize>, }
    struct CsiDriver { metadata: Named, spec: CsiDriverSpec, }
    struct CsiDriverSpec { storage_capacity: bool, }
    struct Capacity {
        metadata: Named,
        storage_class_name: String,
        node_topology: Option<Selector>,
        capacity: Option<StorageSize>,
        maximum_volume_size: Option<StorageSize>,
    }
}

impl Class {
    pub(super) fn provisions_for(&self, node: &Node) -> bool {
        let holds = |term: &TopologySelectorTerm| {
            let rules = items(&term.match_label_expressions);
            !rules.is_empty()
                && rules.iter().all(|it| {
                    node.labels
                        .get(&it.key)
                        .is_some_and(|own| it.values.contains(own))
                })
        };
        !["", "kubernetes.io/no-provisioner"].contains(&&*self.provisioner)
            && (self.allowed_topologies.is_empty() || self.allowed_topologies.iter().any(holds))
    }
}

impl Capacity {
    pub(super) fn holds(&self, claim: &PersistentVolumeClaim, node: &Node) -> bool {
        self.storage_class_name == claim.storage_class()
            && self
                .maximum_volume_size
                .or(self.capacity)
                .is_some_and(|size| size >= claim.requested_size())
            && self
                .node_topology
                .as_ref()
                .is_some_and(|selector| selector.matches(&node.labels))
    }
}
