//! The objects of `storage.k8s.io` that say where volumes can be provisioned and attached. Volumes
//! and claims themselves are in [`plimsoll_model::storage`].

use k8s_openapi::api::core::v1::{TopologySelectorLabelRequirement, TopologySelectorTerm};
use plimsoll_model::items;
use plimsoll_model::selectors::Selector;
use plimsoll_model::storage::{PersistentVolumeClaim, StorageSize};

use super::{Node, ObjectName, api_structs};

api_structs! {
    struct StorageClass {
        metadata: ObjectName,
        provisioner: String,
        volume_binding_mode: String,
        allowed_topologies: Vec<TopologySelectorTerm>,
    }

    struct CsiNode {
        metadata: ObjectName,
        spec: CsiNodeSpec,
    }
    struct CsiNodeSpec {
        drivers: Option<Vec<CsiNodeDriver>>,
    }
    struct CsiNodeDriver {
        name: String,
        allocatable: VolumeNodeResources,
    }
    struct VolumeNodeResources {
        count: Option<usize>,
    }

    struct CsiDriver {
        metadata: ObjectName,
        spec: CsiDriverSpec,
    }
    struct CsiDriverSpec {
        storage_capacity: bool,
        prevent_pod_scheduling_if_missing: bool,
    }

    struct CsiStorageCapacity {
        metadata: ObjectName,
        storage_class_name: String,
        node_topology: Option<Selector>,
        capacity: Option<StorageSize>,
        maximum_volume_size: Option<StorageSize>,
    }
}

impl StorageClass {
    /// Whether the class has a provisioner, and allows it to make volumes for this node.
    pub(crate) fn can_provision_for(&self, node: &Node) -> bool {
        let rule_matches = |rule: &TopologySelectorLabelRequirement| {
            let value = node.labels.get(&rule.key);
            value.is_some_and(|value| rule.values.contains(value))
        };
        let term_matches = |term: &TopologySelectorTerm| {
            let rules = items(&term.match_label_expressions);
            !rules.is_empty() && rules.iter().all(rule_matches)
        };
        let topologies = &self.allowed_topologies;
        !matches!(&*self.provisioner, "" | "kubernetes.io/no-provisioner")
            && (topologies.is_empty() || topologies.iter().any(term_matches))
    }
}

impl CsiStorageCapacity {
    /// Whether this capacity is enough for the claim's volume, and is reachable from the node.
    pub(crate) fn can_hold(&self, claim: &PersistentVolumeClaim, node: &Node) -> bool {
        let largest_volume = self.maximum_volume_size.or(self.capacity);
        let topology = self.node_topology.as_ref();
        self.storage_class_name == claim.storage_class()
            && largest_volume.is_some_and(|size| size >= claim.requested_size())
            && topology.is_some_and(|selector| selector.matches(&node.labels))
    }
}
