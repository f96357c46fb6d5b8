//! Follows a `WaitForFirstConsumer` claim from the scheduler's decision until the volume controller
//! has bound it.

use std::rc::Rc;

use plimsoll_model::storage::{ClaimRef, PersistentVolume, PersistentVolumeClaim};

use super::SchedulerCache;
use crate::objects::Lister;

/// The scheduler's decision for one unbound claim: an existing volume, or provisioning.
#[derive(Clone, Debug, PartialEq)]
pub struct VolumeBinding {
    pub namespace: String,
    pub claim: String,
    pub claim_uid: String,
    /// The volume's name, or `None` if a volume is to be provisioned.
    pub volume: Option<String>,
    /// The version of the object to update, which is the volume if there is one, and else the
    /// claim. It is `None` if that object needs no update.
    pub resource_version: Option<String>,
}

/// Why a [`VolumeBinding`] can no longer succeed.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum VolumeBindingError {
    #[error("the node or the claim {claim:?} is gone")]
    Gone { claim: String },
    #[error("the claim {claim:?} got a volume that {node} can't reach")]
    Unreachable { claim: String, node: Rc<str> },
    #[error("the volume {volume:?} is no longer promised to the claim {claim:?}")]
    VolumeTaken { volume: String, claim: String },
    #[error("provisioning failed for the claim {claim:?}")]
    ProvisioningFailed { claim: String },
    #[error("the claim {claim:?} wasn't bound in time")]
    TimedOut { claim: String },
}

impl VolumeBinding {
    pub(crate) fn new(claim: &PersistentVolumeClaim, volume: Option<&PersistentVolume>) -> Self {
        let is_written = match volume {
            Some(volume) => volume.is_bound_to(claim),
            None => claim.metadata.annotations.selected_node.is_some(),
        };
        let to_update = volume.map_or(&claim.metadata, |volume| &volume.metadata);
        Self {
            namespace: claim.metadata.namespace.clone(),
            claim: claim.metadata.name.clone(),
            claim_uid: claim.metadata.uid.clone(),
            volume: volume.map(|volume| volume.metadata.name.clone()),
            resource_version: (!is_written).then(|| to_update.resource_version.clone()),
        }
    }
}

impl SchedulerCache {
    /// Applies bindings to the cached volumes and claims, so that later decisions see them before
    /// the API does.
    pub fn assume_volumes(&mut self, bindings: &[VolumeBinding], node: &str) {
        for binding in bindings {
            self.set_assumed(binding, Some(node));
        }
    }

    /// Undoes [`Self::assume_volumes`].
    pub fn revert_assumed_volumes(&mut self, bindings: &[VolumeBinding]) {
        for binding in bindings {
            self.set_assumed(binding, None);
        }
    }

    /// An object that the API has changed since the decision is left as it is.
    fn set_assumed(&mut self, binding: &VolumeBinding, node: Option<&str>) {
        let Some(version) = &binding.resource_version else {
            return;
        };
        if let Some(name) = &binding.volume {
            self.update(|volumes: &mut Lister<PersistentVolume>| {
                let volume = volumes.get_mut("", name);
                let Some(volume) = volume.filter(|it| it.metadata.resource_version == *version)
                else {
                    return false;
                };
                volume.spec.claim_ref = node.map(|_| ClaimRef {
                    namespace: binding.namespace.clone(),
                    name: binding.claim.clone(),
                    uid: binding.claim_uid.clone(),
                });
                true
            });
        } else {
            self.update(|claims: &mut Lister<PersistentVolumeClaim>| {
                let claim = claims.get_mut(&binding.namespace, &binding.claim);
                let Some(claim) = claim.filter(|it| it.metadata.resource_version == *version)
                else {
                    return false;
                };
                claim.metadata.annotations.selected_node = node.map(Into::into);
                true
            });
        }
    }

    /// Returns true once the claim is bound to a volume that the node can reach, and false while
    /// that may still happen.
    pub fn check_volume_binding(
        &self,
        binding: &VolumeBinding,
        node: &str,
    ) -> Result<bool, VolumeBindingError> {
        let claim_name = || binding.claim.clone();
        let claim = self.listers.claims.get(&binding.namespace, &binding.claim);
        let claim = claim.filter(|claim| claim.metadata.uid == binding.claim_uid);
        let (Some(claim), Some(node)) = (claim, self.node(node)) else {
            return Err(VolumeBindingError::Gone {
                claim: claim_name(),
            });
        };
        if claim.is_bound() {
            return match self.listers.volumes.get("", &claim.spec.volume_name) {
                None => Ok(false),
                Some(volume) if volume.matches_node_affinity(&node.name, &node.labels) => Ok(true),
                Some(_) => Err(VolumeBindingError::Unreachable {
                    claim: claim_name(),
                    node: node.name.clone(),
                }),
            };
        }
        if let Some(name) = &binding.volume {
            let volume = self.listers.volumes.get("", name);
            if !volume.is_some_and(|volume| volume.is_bound_to(claim)) {
                return Err(VolumeBindingError::VolumeTaken {
                    volume: name.clone(),
                    claim: claim_name(),
                });
            }
        } else if claim.metadata.annotations.selected_node.as_deref() != Some(&node.name) {
            // A provisioner removes the annotation to ask for another node.
            return Err(VolumeBindingError::ProvisioningFailed {
                claim: claim_name(),
            });
        }
        Ok(false)
    }
}
