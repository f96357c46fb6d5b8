//! What the scheduler keeps of the storage API's objects.

use k8s_openapi::api::core::v1::{NodeSelector, TopologySelectorTerm};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as Text;
use plimsoll_model::selectors::{Labels, Selector, selector_holds};
use plimsoll_model::{Quantity, items};

use crate::Node;
use crate::catalog::{Named, Present, fields};

fields! {
    struct Metadata {
        namespace: String,
        name: String,
        uid: String,
        resource_version: String,
        labels: Labels,
        annotations: Annotations,
        owner_references: Vec<Owner>,
        deletion_timestamp: Option<Present>,
    }
    struct Annotations {
        #[serde(rename = "pv.kubernetes.io/bind-completed")]
        bind_completed: Option<Present>,
        #[serde(rename = "volume.kubernetes.io/selected-node")]
        selected_node: Option<String>,
        #[serde(rename = "volume.beta.kubernetes.io/storage-class")]
        class: Option<String>,
    }
    struct Owner { uid: String, controller: bool, }
    struct Phase { phase: String, }
    struct Size { storage: Amount, }

    struct Claim { metadata: Metadata, spec: ClaimSpec, status: Phase, }
    struct ClaimSpec {
        volume_name: String,
        storage_class_name: String,
        volume_attributes_class_name: String,
        access_modes: Vec<String>,
        volume_mode: String,
        selector: Selector,
        resources: ClaimResources,
    }
    struct ClaimResources { requests: Size, }

    struct Volume { metadata: Metadata, spec: VolumeSpec, status: Phase, }
    struct VolumeSpec {
        claim_ref: Option<ClaimRef>,
        storage_class_name: String,
        volume_attributes_class_name: String,
        access_modes: Vec<String>,
        volume_mode: String,
        capacity: Size,
        node_affinity: VolumeAffinity,
        csi: Option<Csi>,
        aws_elastic_block_store: Option<Present>,
        gce_persistent_disk: Option<Present>,
        azure_disk: Option<Present>,
        cinder: Option<Present>,
    }
    struct ClaimRef { namespace: String, name: String, uid: String, }
    struct VolumeAffinity { required: Option<NodeSelector>, }
    struct Csi { driver: String, volume_handle: String, }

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
        capacity: Option<Amount>,
        maximum_volume_size: Option<Amount>,
    }
}

/// A quantity that the API server has taken, and that therefore must not be refused here.
#[derive(Clone, Copy, Debug, Default, serde::Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(from = "Text")]
pub struct Amount(Quantity);

impl From<Text> for Amount {
    fn from(text: Text) -> Self {
        Self(Quantity::of(&text))
    }
}

/// Each with the name that it had before.
const ZONE_LABELS: [[&str; 2]; 2] = [
    [
        "topology.kubernetes.io/zone",
        "failure-domain.beta.kubernetes.io/zone",
    ],
    [
        "topology.kubernetes.io/region",
        "failure-domain.beta.kubernetes.io/region",
    ],
];

impl Claim {
    pub fn is_bound(&self) -> bool {
        !self.spec.volume_name.is_empty() && self.metadata.annotations.bind_completed.is_some()
    }

    pub(super) fn class(&self) -> &str {
        self.metadata
            .annotations
            .class
            .as_ref()
            .unwrap_or(&self.spec.storage_class_name)
    }

    pub(super) fn size(&self) -> Amount {
        self.spec.resources.requests.storage
    }
}

impl Volume {
    pub(super) fn is_reachable_from(&self, node: &Node) -> bool {
        self.spec
            .node_affinity
            .required
            .as_ref()
            .is_none_or(|any| selector_holds(any, &node.name, &node.labels))
    }

    /// By the labels that said so before volumes had an affinity. A node with no such label is in
    /// every zone.
    pub(super) fn is_in_zone_of(&self, node: &Node) -> bool {
        let agrees = |key: &str, current: &str| {
            let own = node.labels.get(key).or_else(|| node.labels.get(current));
            let listed = |zones: &String| {
                zones
                    .split("__")
                    .any(|zone| own.is_some_and(|own| own == zone.trim()))
            };
            self.metadata.labels.get(key).is_none_or(listed)
        };
        ZONE_LABELS
            .iter()
            .flatten()
            .all(|key| !node.labels.contains_key(*key))
            || ZONE_LABELS
                .iter()
                .all(|[current, old]| agrees(current, current) && agrees(old, current))
    }

    pub fn is_promised_to(&self, claim: &Claim) -> bool {
        let Metadata {
            namespace,
            name,
            uid,
            ..
        } = &claim.metadata;
        let names = |to: &ClaimRef| {
            (&to.namespace, &to.name) == (namespace, name) && ["", uid].contains(&&*to.uid)
        };
        self.spec.claim_ref.as_ref().is_some_and(names)
    }

    /// Whether the claim may be given it. One that is reserved for the claim may be of any class,
    /// and have any labels.
    pub fn suits(&self, claim: &Claim) -> bool {
        if self.is_promised_to(claim) {
            return self.could_hold(claim);
        }
        self.spec.claim_ref.is_none()
            && self.status.phase == "Available"
            && claim.spec.selector.matches(&self.metadata.labels)
            && self.could_serve(claim)
    }

    /// Whether it is of the class, kind and size that the claim asks for.
    pub fn could_serve(&self, claim: &Claim) -> bool {
        self.metadata
            .annotations
            .class
            .as_ref()
            .unwrap_or(&self.spec.storage_class_name)
            == claim.class()
            && self.could_hold(claim)
    }

    fn could_hold(&self, claim: &Claim) -> bool {
        let (own, wanted) = (&self.spec, &claim.spec);
        own.capacity.storage >= claim.size()
            && (own.volume_mode == "Block") == (wanted.volume_mode == "Block")
            && own.volume_attributes_class_name == wanted.volume_attributes_class_name
            && wanted
                .access_modes
                .iter()
                .all(|mode| own.access_modes.contains(mode))
            && self.metadata.deletion_timestamp.is_none()
    }

    /// Of those that suit a claim, it gets the one where this is least.
    pub fn excess(&self) -> (usize, Amount) {
        (self.spec.access_modes.len(), self.spec.capacity.storage)
    }

    /// The CSI driver that attaches it, and its name for it.
    pub(super) fn attachment(&self) -> Option<(&str, &str)> {
        let spec = &self.spec;
        let migrated = [
            (&spec.aws_elastic_block_store, "ebs.csi.aws.com"),
            (&spec.gce_persistent_disk, "pd.csi.storage.gke.io"),
            (&spec.azure_disk, "disk.csi.azure.com"),
            (&spec.cinder, "cinder.csi.openstack.org"),
        ];
        let migrated = migrated
            .into_iter()
            .find_map(|(source, driver)| source.as_ref().map(|_| driver));
        let own = spec
            .csi
            .as_ref()
            .map(|csi| (&*csi.driver, &*csi.volume_handle));
        own.or(migrated.map(|driver| (driver, &*self.metadata.name)))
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
    pub(super) fn holds(&self, claim: &Claim, node: &Node) -> bool {
        self.storage_class_name == claim.class()
            && self
                .maximum_volume_size
                .or(self.capacity)
                .is_some_and(|size| size >= claim.size())
            && self
                .node_topology
                .as_ref()
                .is_some_and(|selector| selector.matches(&node.labels))
    }
}
