//! What a pod's claims demand of a node.

use std::collections::HashSet;

use plimsoll_model::items;
use plimsoll_model::storage::{ClaimPhase, PersistentVolume, PersistentVolumeClaim};

use super::{Class, Reservation};
use crate::catalog::Catalog;
use crate::host::Load;
use crate::pod::{ClaimUse, Footprint};
use crate::{Node, Question, Reason};

pub(crate) struct Needs<'a> {
    catalog: &'a Catalog,
    claims: Vec<&'a PersistentVolumeClaim>,
    /// The volume of each bound claim, if it exists.
    bound: Vec<Option<&'a PersistentVolume>>,
    /// The smallest first, so that it doesn't take the volume that a larger one needs.
    waiting: Vec<Waiting<'a>>,
}

/// A claim that waits for its first user.
struct Waiting<'a> {
    claim: &'a PersistentVolumeClaim,
    class: &'a Class,
    /// The smallest first.
    volumes: Vec<&'a PersistentVolume>,
}

impl<'a> Needs<'a> {
    /// The error says why the claims are of no use on any node.
    pub fn new(catalog: &'a Catalog, question: &Question) -> Result<Self, String> {
        let mut this = Self {
            catalog,
            claims: Vec::new(),
            bound: Vec::new(),
            waiting: Vec::new(),
        };
        for used in &question.footprint.claims {
            let claim = usable(catalog, question, used)?;
            if !this
                .claims
                .iter()
                .any(|known| known.metadata.name == used.name)
            {
                this.claims.push(claim);
            }
        }
        for &claim in &this.claims {
            if claim.is_bound() {
                this.bound
                    .push(catalog.volumes.get("", &claim.spec.volume_name));
                continue;
            }
            let class = catalog
                .classes
                .get("", claim.storage_class())
                .filter(|_| claim.spec.volume_name.is_empty());
            let class = class.filter(|class| class.volume_binding_mode == "WaitForFirstConsumer");
            let class = class.ok_or("pod has unbound immediate PersistentVolumeClaims")?;
            let mut volumes: Vec<_> = catalog
                .volumes
                .all()
                .filter(|volume| volume.matches_claim(claim))
                .collect();
            if volumes.iter().any(|volume| volume.is_bound_to(claim)) {
                volumes.retain(|volume| volume.is_bound_to(claim));
            }
            volumes.sort_by_key(|volume| volume.spec.capacity.storage);
            this.waiting.push(Waiting {
                claim,
                class,
                volumes,
            });
        }
        this.waiting
            .sort_by_key(|waiting| waiting.claim.requested_size());
        Ok(this)
    }

    fn exclusive(&self) -> impl Iterator<Item = &&PersistentVolumeClaim> {
        self.claims.iter().filter(|claim| {
            claim
                .spec
                .access_modes
                .iter()
                .any(|mode| mode == "ReadWriteOncePod")
        })
    }

    pub fn is_exclusive(&self) -> bool {
        self.exclusive().next().is_some()
    }

    /// Whether the other pod has a claim of this one's that only one pod may use.
    pub fn excludes(&self, other: &Footprint) -> bool {
        self.exclusive().map(|claim| &claim.metadata).any(|claim| {
            claim.namespace == other.namespace
                && other.claims.iter().any(|used| used.name == claim.name)
        })
    }

    pub fn objections(&self, node: &Node, load: &Load) -> Vec<Reason> {
        if self.claims.is_empty() {
            return Vec::new();
        }
        if self.exceeds_limit(node, load) {
            return vec![Reason::VolumeCount];
        }
        let of_bound = self.bound.iter().find_map(|volume| match volume {
            None => Some(Reason::VolumeMissing),
            Some(volume) => (!volume.matches_node_affinity(&node.name, &node.labels))
                .then_some(Reason::VolumeAffinity),
        });
        let mut reasons: Vec<_> = of_bound
            .into_iter()
            .chain(self.reservations(node).err())
            .collect();
        if reasons.is_empty()
            && !self
                .bound
                .iter()
                .flatten()
                .all(|volume| volume.matches_node_zone(&node.labels))
        {
            reasons.push(Reason::VolumeZone);
        }
        reasons
    }

    /// How each waiting claim would get its volume on this node.
    pub fn reservations(&self, node: &Node) -> Result<Vec<Reservation>, Reason> {
        let mut made: Vec<Reservation> = Vec::new();
        for Waiting {
            claim,
            class,
            volumes,
        } in &self.waiting
        {
            let selected = claim.metadata.annotations.selected_node.as_deref();
            let is_open = |volume: &&PersistentVolume| {
                volume.matches_node_affinity(&node.name, &node.labels)
                    && made.iter().all(|taken| !taken.takes(&volume.metadata.name))
            };
            let volume = volumes
                .iter()
                .copied()
                .find(is_open)
                .filter(|_| selected.is_none());
            if volume.is_none() {
                if selected.is_some_and(|selected| *selected != *node.name)
                    || !class.provisions_for(node)
                {
                    return Err(Reason::NoVolume);
                }
                let driver = self.catalog.csi_drivers.get("", &class.provisioner);
                let reports_capacity = driver.is_some_and(|driver| driver.spec.storage_capacity);
                if reports_capacity
                    && !self
                        .catalog
                        .capacities
                        .all()
                        .any(|pool| pool.holds(claim, node))
                {
                    return Err(Reason::NoStorage);
                }
            }
            made.push(Reservation::new(claim, volume));
        }
        Ok(made)
    }

    fn exceeds_limit(&self, node: &Node, load: &Load) -> bool {
        let catalog = self.catalog;
        let drivers = catalog
            .csi_nodes
            .get("", &node.name)
            .map_or(&[][..], |node| items(&node.spec.drivers));
        drivers.iter().any(|driver| {
            let Some(limit) = driver.allocatable.count else {
                return false;
            };
            let of_driver =
                |claim| attachment(catalog, claim).filter(|(name, _)| *name == driver.name);
            let wanted: HashSet<_> = self.claims.iter().copied().filter_map(of_driver).collect();
            if wanted.is_empty() {
                return false;
            }
            let used = load
                .with_volumes
                .iter()
                .flat_map(|pod| pod.claims.iter().map(|used| (&pod.namespace, &used.name)));
            let attached: HashSet<_> = used
                .filter_map(|(namespace, name)| catalog.claims.get(namespace, name))
                .filter_map(of_driver)
                .collect();
            !wanted.is_subset(&attached) && wanted.union(&attached).count() > limit
        })
    }
}

fn usable<'a>(
    catalog: &'a Catalog,
    question: &Question,
    used: &ClaimUse,
) -> Result<&'a PersistentVolumeClaim, String> {
    let (namespace, name) = (&question.kin.namespace, &used.name);
    let claim = catalog
        .claims
        .get(namespace, name)
        .ok_or_else(|| match used.ephemeral {
            true => format!(
                "waiting for ephemeral volume controller to create the persistentvolumeclaim \
                 {name:?}"
            ),
            false => format!("persistentvolumeclaim {name:?} not found"),
        })?;
    if claim.status.phase == ClaimPhase::Lost {
        let volume = &claim.spec.volume_name;
        return Err(format!(
            "persistentvolumeclaim {name:?} bound to non-existent persistentvolume {volume:?}"
        ));
    }
    if claim.metadata.deletion_timestamp.is_some() {
        return Err(format!("persistentvolumeclaim {name:?} is being deleted"));
    }
    if let Some((uid, pod)) = question.asker.as_ref().filter(|_| used.ephemeral)
        && !claim
            .metadata
            .owner_references
            .iter()
            .any(|owner| owner.controller && owner.uid == uid.as_str())
    {
        return Err(format!(
            "PVC {namespace}/{name} was not created for pod {namespace}/{pod} (pod is not owner)"
        ));
    }
    Ok(claim)
}

/// The driver of a claim's volume, and a name for the volume, even if it is yet to be made.
fn attachment<'a>(
    catalog: &'a Catalog,
    claim: &'a PersistentVolumeClaim,
) -> Option<(&'a str, &'a str)> {
    match catalog.volumes.get("", &claim.spec.volume_name) {
        Some(volume) => volume.csi_driver_and_handle(),
        None => Some((
            &catalog.classes.get("", claim.storage_class())?.provisioner,
            &claim.metadata.uid,
        )),
    }
}
