//! A waiting claim's way to its volume, from the decision until the volume controller has bound the
//! two.

use plimsoll_model::storage::{ClaimRef, PersistentVolume, PersistentVolumeClaim};

use crate::Cluster;
use crate::catalog::Table;

#[derive(Clone, Debug, PartialEq)]
pub struct Reservation {
    pub namespace: String,
    pub claim: String,
    pub claim_uid: String,
    /// `None` if one is to be provisioned.
    pub volume: Option<String>,
    /// Of the object to change, which is the volume or else the claim. `None` if it says the right
    /// thing already.
    pub version: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum Progress {
    Waiting,
    Done,
    Failed(String),
}

impl Reservation {
    pub(super) fn new(claim: &PersistentVolumeClaim, volume: Option<&PersistentVolume>) -> Self {
        let (changed, is_settled) = match volume {
            Some(volume) => (&volume.metadata, volume.is_bound_to(claim)),
            None => (
                &claim.metadata,
                claim.metadata.annotations.selected_node.is_some(),
            ),
        };
        Self {
            namespace: claim.metadata.namespace.clone(),
            claim: claim.metadata.name.clone(),
            claim_uid: claim.metadata.uid.clone(),
            volume: volume.map(|volume| volume.metadata.name.clone()),
            version: (!is_settled).then(|| changed.resource_version.clone()),
        }
    }

    pub(super) fn takes(&self, volume: &str) -> bool {
        self.volume.as_deref() == Some(volume)
    }
}

impl Cluster {
    /// Shows the reservation to later decisions before the API does. With `None` for the node, it
    /// takes that back. An object that the API has changed since is left as it is.
    pub fn assume(&mut self, reservation: &Reservation, node: Option<&str>) {
        let Reservation {
            namespace,
            claim,
            claim_uid,
            volume,
            version: Some(version),
        } = reservation
        else {
            return;
        };
        match volume {
            Some(name) => self.edit(|volumes: &mut Table<PersistentVolume>| {
                let to = |_| ClaimRef {
                    namespace: namespace.clone(),
                    name: claim.clone(),
                    uid: claim_uid.clone(),
                };
                let volume = volumes
                    .get_mut("", name)
                    .filter(|it| it.metadata.resource_version == *version);
                volume
                    .map(|volume| volume.spec.claim_ref = node.map(to))
                    .is_some()
            }),
            None => self.edit(|claims: &mut Table<PersistentVolumeClaim>| {
                let claim = claims
                    .get_mut(namespace, claim)
                    .filter(|it| it.metadata.resource_version == *version);
                claim
                    .map(|claim| claim.metadata.annotations.selected_node = node.map(Into::into))
                    .is_some()
            }),
        }
    }

    pub fn progress(&self, reservation: &Reservation, node: &str) -> Progress {
        let (catalog, name) = (&self.catalog, &reservation.claim);
        let claim = catalog
            .claims
            .get(&reservation.namespace, name)
            .filter(|it| it.metadata.uid == reservation.claim_uid);
        let (Some(claim), Some(node)) = (claim, self.node(node)) else {
            return Progress::Failed(format!("the node or the claim {name:?} is gone"));
        };
        if claim.is_bound() {
            return match catalog.volumes.get("", &claim.spec.volume_name) {
                None => Progress::Waiting,
                Some(volume) if volume.matches_node_affinity(&node.name, &node.labels) => {
                    Progress::Done
                }
                Some(_) => Progress::Failed(format!(
                    "the claim {name:?} got a volume that {} can't reach",
                    node.name
                )),
            };
        }
        match &reservation.volume {
            Some(volume)
                if !catalog
                    .volumes
                    .get("", volume)
                    .is_some_and(|volume| volume.is_bound_to(claim)) =>
            {
                Progress::Failed(format!(
                    "the volume {volume:?} is no longer promised to the claim {name:?}"
                ))
            }
            // A provisioner removes the annotation to ask for another node.
            None if claim.metadata.annotations.selected_node.as_deref() != Some(&node.name) => {
                Progress::Failed(format!("provisioning failed for the claim {name:?}"))
            }
            _ => Progress::Waiting,
        }
    }
}
