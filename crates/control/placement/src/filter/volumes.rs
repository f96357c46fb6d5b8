//! The filters for a pod's PersistentVolumeClaims. They have the rules of kube-scheduler's plugins
//! VolumeBinding, VolumeZone, NodeVolumeLimits and VolumeRestrictions.

use std::collections::HashSet;

use plimsoll_model::items;
use plimsoll_model::storage::{ClaimPhase, PersistentVolume, PersistentVolumeClaim};

use super::{FilterReason, PreFilterError};
use crate::cache::{PodTotals, VolumeBinding};
use crate::equivalence::EquivalenceClass;
use crate::objects::{Listers, Node, PodClaim, PodRequirements, StorageClass};

/// A pod's claims, looked up once for all nodes.
pub(crate) struct PodVolumeClaims<'a> {
    listers: &'a Listers,
    claims: Vec<&'a PersistentVolumeClaim>,
    /// The volume of each bound claim, or `None` if that volume doesn't exist.
    bound_volumes: Vec<Option<&'a PersistentVolume>>,
    /// The smallest claim is first, so that it doesn't take the volume that a larger one needs.
    unbound_claims: Vec<UnboundClaim<'a>>,
}

/// A claim whose class has the binding mode `WaitForFirstConsumer`.
struct UnboundClaim<'a> {
    claim: &'a PersistentVolumeClaim,
    storage_class: &'a StorageClass,
    /// The volumes that it could be bound to. The smallest is first.
    candidates: Vec<&'a PersistentVolume>,
}

impl<'a> UnboundClaim<'a> {
    fn new(listers: &'a Listers, claim: &'a PersistentVolumeClaim) -> Result<Self, PreFilterError> {
        let storage_class = listers
            .storage_classes
            .get("", claim.storage_class())
            .filter(|class| class.volume_binding_mode == "WaitForFirstConsumer")
            .filter(|_| claim.spec.volume_name.is_empty())
            .ok_or(PreFilterError::UnboundImmediateClaim)?;
        let volumes = listers.volumes.all();
        let mut candidates: Vec<_> = volumes.filter(|it| it.matches_claim(claim)).collect();
        if candidates.iter().any(|volume| volume.is_bound_to(claim)) {
            candidates.retain(|volume| volume.is_bound_to(claim));
        }
        candidates.sort_by_key(|volume| volume.spec.capacity.storage);
        Ok(Self {
            claim,
            storage_class,
            candidates,
        })
    }
}

impl<'a> PodVolumeClaims<'a> {
    pub fn new(listers: &'a Listers, class: &EquivalenceClass) -> Result<Self, PreFilterError> {
        let mut claims: Vec<&PersistentVolumeClaim> = Vec::new();
        for used in &class.requirements.claims {
            let claim = find_claim(listers, class, used)?;
            if !claims.iter().any(|known| known.metadata.name == used.name) {
                claims.push(claim);
            }
        }
        let mut bound_volumes = Vec::new();
        let mut unbound_claims = Vec::new();
        for claim in &claims {
            if claim.is_bound() {
                bound_volumes.push(listers.volumes.get("", &claim.spec.volume_name));
            } else {
                unbound_claims.push(UnboundClaim::new(listers, claim)?);
            }
        }
        unbound_claims.sort_by_key(|unbound| unbound.claim.requested_size());
        Ok(Self {
            listers,
            claims,
            bound_volumes,
            unbound_claims,
        })
    }

    fn single_pod_claims(&self) -> impl Iterator<Item = &&PersistentVolumeClaim> {
        self.claims.iter().filter(|claim| {
            let mut modes = claim.spec.access_modes.iter();
            modes.any(|mode| mode == "ReadWriteOncePod")
        })
    }

    pub fn has_read_write_once_pod(&self) -> bool {
        self.single_pod_claims().next().is_some()
    }

    /// Whether another pod uses one of these claims that is `ReadWriteOncePod`.
    pub fn conflicts_with(&self, other: &PodRequirements) -> bool {
        self.single_pod_claims().any(|claim| {
            claim.metadata.namespace == other.namespace
                && other.claims.iter().any(|it| it.name == claim.metadata.name)
        })
    }

    /// Why the node can't have these claims beside the pods in `totals`. It is empty if it can.
    pub fn check(&self, node: &Node, totals: &PodTotals) -> Vec<FilterReason> {
        if self.claims.is_empty() {
            return Vec::new();
        }
        if let Some(driver) = self.missing_driver(node) {
            return vec![FilterReason::CsiDriverMissing(driver.into())];
        }
        if self.exceeds_attach_limit(node, totals) {
            return vec![FilterReason::MaxVolumeCount];
        }
        let mut reasons = Vec::new();
        reasons.extend(self.bound_volumes.iter().find_map(|volume| match volume {
            None => Some(FilterReason::VolumeNotFound),
            Some(volume) if volume.matches_node_affinity(&node.name, &node.labels) => None,
            Some(_) => Some(FilterReason::VolumeNodeAffinity),
        }));
        reasons.extend(self.find_bindings(node).err());
        let mut volumes = self.bound_volumes.iter().flatten();
        if reasons.is_empty() && !volumes.all(|it| it.matches_node_zone(&node.labels)) {
            reasons.push(FilterReason::VolumeZone);
        }
        reasons
    }

    /// Decides how each unbound claim would get its volume on this node.
    pub fn find_bindings(&self, node: &Node) -> Result<Vec<VolumeBinding>, FilterReason> {
        let mut bindings: Vec<VolumeBinding> = Vec::new();
        for unbound in &self.unbound_claims {
            let is_available = |volume: &&PersistentVolume| {
                let name = Some(&volume.metadata.name);
                volume.matches_node_affinity(&node.name, &node.labels)
                    && bindings.iter().all(|it| it.volume.as_ref() != name)
            };
            // Once a node is selected for a claim, its volume is being provisioned.
            let volume = match unbound.claim.metadata.annotations.selected_node {
                Some(_) => None,
                None => unbound.candidates.iter().copied().find(is_available),
            };
            if volume.is_none() {
                self.check_provisioning(unbound, node)?;
            }
            bindings.push(VolumeBinding::new(unbound.claim, volume));
        }
        Ok(bindings)
    }

    fn check_provisioning(&self, unbound: &UnboundClaim, node: &Node) -> Result<(), FilterReason> {
        let selected_node = unbound.claim.metadata.annotations.selected_node.as_deref();
        if selected_node.is_some_and(|selected| *selected != *node.name)
            || !unbound.storage_class.can_provision_for(node)
        {
            return Err(FilterReason::NoVolumeToBind);
        }
        let driver = self
            .listers
            .csi_drivers
            .get("", &unbound.storage_class.provisioner);
        let reports_capacity = driver.is_some_and(|driver| driver.spec.storage_capacity);
        let mut capacities = self.listers.storage_capacities.all();
        if reports_capacity && !capacities.any(|it| it.can_hold(unbound.claim, node)) {
            return Err(FilterReason::NotEnoughStorage);
        }
        Ok(())
    }

    /// A CSI driver that a claim needs and the node lacks, if that driver asks for this check.
    fn missing_driver(&self, node: &Node) -> Option<&'a str> {
        let listers = self.listers;
        let is_installed = |name: &str| {
            let csi_node = listers.csi_nodes.get("", &node.name);
            csi_node.is_some_and(|it| items(&it.spec.drivers).iter().any(|it| it.name == name))
        };
        self.claims.iter().find_map(|claim| {
            let (name, _) = driver_and_handle(listers, claim)?;
            let driver = listers.csi_drivers.get("", name)?;
            (driver.spec.prevent_pod_scheduling_if_missing && !is_installed(name)).then_some(name)
        })
    }

    /// Whether the pod would add a volume that takes some CSI driver over its limit on this node.
    fn exceeds_attach_limit(&self, node: &Node, totals: &PodTotals) -> bool {
        let listers = self.listers;
        let Some(csi_node) = listers.csi_nodes.get("", &node.name) else {
            return false;
        };
        items(&csi_node.spec.drivers).iter().any(|driver| {
            let Some(limit) = driver.allocatable.count else {
                return false;
            };
            let handle = |claim| {
                let (its_driver, handle) = driver_and_handle(listers, claim)?;
                (its_driver == driver.name).then_some(handle)
            };
            let wanted: HashSet<_> = self.claims.iter().copied().filter_map(handle).collect();
            if wanted.is_empty() {
                return false;
            }
            let mut attached = HashSet::new();
            for pod in &totals.with_volumes {
                for used in &pod.claims {
                    attached.extend(
                        listers
                            .claims
                            .get(&pod.namespace, &used.name)
                            .and_then(handle),
                    );
                }
            }
            !wanted.is_subset(&attached) && wanted.union(&attached).count() > limit
        })
    }
}

/// Looks up a claim, and checks that the pod could use it on some node.
fn find_claim<'a>(
    listers: &'a Listers,
    class: &EquivalenceClass,
    used: &PodClaim,
) -> Result<&'a PersistentVolumeClaim, PreFilterError> {
    let namespace = &class.meta.namespace;
    let name = || used.name.clone();
    let Some(claim) = listers.claims.get(namespace, &used.name) else {
        return Err(if used.is_ephemeral {
            PreFilterError::EphemeralClaimNotCreated(name())
        } else {
            PreFilterError::ClaimNotFound(name())
        });
    };
    if claim.status.phase == ClaimPhase::Lost {
        return Err(PreFilterError::ClaimLost {
            claim: name(),
            volume: claim.spec.volume_name.clone(),
        });
    }
    if claim.metadata.deletion_timestamp.is_some() {
        return Err(PreFilterError::ClaimTerminating(name()));
    }
    let mut owners = claim.metadata.owner_references.iter();
    if used.is_ephemeral
        && let Some(pod) = &class.sole_pod
        && !owners.any(|owner| owner.controller && owner.uid == pod.uid.as_str())
    {
        return Err(PreFilterError::ClaimNotOwned {
            namespace: namespace.clone(),
            claim: name(),
            pod: pod.name.to_string(),
        });
    }
    Ok(claim)
}

/// The CSI driver of a claim's volume, and a name for that volume. A volume that isn't provisioned
/// yet goes by its claim's UID.
fn driver_and_handle<'a>(
    listers: &'a Listers,
    claim: &'a PersistentVolumeClaim,
) -> Option<(&'a str, &'a str)> {
    if let Some(volume) = listers.volumes.get("", &claim.spec.volume_name) {
        return volume.csi_driver_and_handle();
    }
    let storage_class = listers.storage_classes.get("", claim.storage_class())?;
    Some((&storage_class.provisioner, &claim.metadata.uid))
}
