//! Who holds what on one node.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_model::{CpuSet, Uid};
use serde::{Deserialize, Serialize};

use crate::{Amounts, Machine, Need, Policy, Refusal, is_memory, needs::peak, offer::Offer};

/// On the Node, with [`Ledger::publish`].
pub const ANNOTATION: &str = "plimsoll.io/pinning";

/// By resource, then by ID. `None` until the plugin has registered.
pub type Devices = BTreeMap<String, Option<BTreeMap<String, Device>>>;

/// Its JSON is offered to users and is read by later releases: add fields, and change none.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Ledger {
    pub policy: Policy,
    pub machine: Machine,
    pub devices: Devices,
    pub pods: BTreeMap<Uid, Holder>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Device {
    pub healthy: bool,
    /// Empty if it is equally near to all.
    pub zones: CpuSet,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Holder {
    /// `NAMESPACE/NAME`.
    pub name: String,
    /// In the order in which the containers start.
    pub grants: Vec<Grant>,
}

/// What one container has for itself.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Grant {
    pub container: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub passing: bool,
    #[serde(skip_serializing_if = "CpuSet::is_empty")]
    pub cpus: CpuSet,
    /// The NUMA nodes that `memory` comes from.
    #[serde(skip_serializing_if = "CpuSet::is_empty")]
    pub mems: CpuSet,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub memory: Amounts,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub devices: BTreeMap<String, BTreeSet<String>>,
}

impl Grant {
    pub fn has(&self, resource: &str) -> bool {
        match resource {
            "cpu" => !self.cpus.is_empty(),
            _ => self.memory.contains_key(resource) || self.devices.contains_key(resource),
        }
    }
}

/// How far a container may stray from the policy.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rigour {
    /// A new pod keeps to it or is refused.
    Admission,
    /// A pod that was admitted gets the best there is.
    Repair,
}

impl Ledger {
    /// The annotation's text, which adds what follows from the rest.
    pub fn publish(&self) -> String {
        let free = self
            .machine
            .zones
            .iter()
            .map(|(number, zone)| (*number, &zone.cpus & &self.free()));
        let mut all = serde_json::json!(self);
        all["free"] = serde_json::json!(BTreeMap::from_iter(free));
        all["shared"] = serde_json::json!(self.shared());
        // Only devices with a NUMA node bear on alignment, and all of a Node's annotations must fit
        // in 256 KiB.
        let is_placed =
            |known: &BTreeMap<_, Device>| known.values().any(|device| !device.zones.is_empty());
        let placed = self
            .devices
            .iter()
            .filter(|(_, known)| known.as_ref().is_some_and(is_placed));
        let placed = serde_json::json!(BTreeMap::from_iter(placed));
        all["devices"] = if placed.to_string().len() < 64 << 10 {
            placed
        } else {
            serde_json::json!({})
        };
        all.to_string()
    }

    /// Reads a Node's annotation. One that was left behind when kubelet took the node back doesn't
    /// count.
    pub fn published(annotation: Option<&str>, kubelet_version: &str) -> Option<Self> {
        serde_json::from_slice(
            annotation
                .filter(|_| kubelet_version.contains("+plimsoll"))?
                .as_bytes(),
        )
        .ok()
    }

    /// Whether there is anything to hand out.
    pub fn is_active(&self) -> bool {
        self.policy.static_cpus || self.policy.static_memory || !self.devices.is_empty()
    }

    pub(crate) fn grants(&self) -> impl Iterator<Item = &Grant> {
        self.pods.values().flat_map(|holder| &holder.grants)
    }

    pub fn grant(&self, uid: &Uid, container: &str) -> Option<&Grant> {
        self.pods
            .get(uid)?
            .grants
            .iter()
            .find(|grant| grant.container == container)
    }

    pub fn pinned(&self) -> CpuSet {
        self.grants().map(|grant| &grant.cpus).collect()
    }

    /// The CPUs that are neither reserved nor pinned. None without the static policy.
    pub fn free(&self) -> CpuSet {
        if self.policy.static_cpus {
            &self.pinnable() - &self.pinned()
        } else {
            CpuSet::default()
        }
    }

    pub(crate) fn pinnable(&self) -> CpuSet {
        &self.machine.cpus() - &self.policy.reserved
    }

    /// Where every container without CPUs of its own runs. It is never empty.
    pub fn shared(&self) -> CpuSet {
        if self.policy.static_cpus && self.policy.strict {
            self.free()
        } else {
            &self.machine.cpus() - &self.pinned()
        }
    }

    /// The part of a need that this node hands out by name.
    pub fn counted(&self, need: &Need) -> Amounts {
        let counts = |resource: &str| match resource {
            "cpu" => self.policy.static_cpus,
            _ if is_memory(resource) => self.policy.static_memory,
            _ => self.devices.contains_key(resource),
        };
        need.amounts
            .iter()
            .filter(|(name, _)| counts(name))
            .map(|(name, amount)| (name.clone(), *amount))
            .collect()
    }

    pub fn concerns(&self, needs: &[Need]) -> bool {
        needs.iter().any(|need| !self.counted(need).is_empty())
    }

    /// Gives a new pod all that it needs, or nothing.
    pub fn admit(&mut self, uid: &Uid, name: &str, needs: &[Need]) -> Result<(), Refusal> {
        if !self.concerns(needs) {
            return Ok(());
        }
        self.enter(uid, name, needs);
        let granted = self.bounds(uid, needs).and_then(|bounds| {
            needs.iter().enumerate().try_for_each(|(index, need)| {
                let offer = Offer::new(self, uid, index, self.counted(need), Rigour::Admission);
                let grant = offer.take(bounds.as_ref(), &CpuSet::default())?;
                self.record(uid, index, grant);
                Ok(())
            })
        });
        granted.inspect_err(|_| drop(self.pods.remove(uid)))
    }

    /// In the pod scope, the NUMA nodes for the whole pod.
    fn bounds(&self, uid: &Uid, needs: &[Need]) -> Result<Option<CpuSet>, Refusal> {
        if !self.policy.pod_scope {
            return Ok(None);
        }
        let mut whole: Amounts = needs.iter().flat_map(|need| self.counted(need)).collect();
        for (resource, amount) in &mut whole {
            *amount = peak(
                needs
                    .iter()
                    .map(|need| (need.passing, need.amount(resource))),
            );
        }
        Offer::for_pod(self, uid, whole).zones(None).map(Some)
    }

    pub(crate) fn enter(&mut self, uid: &Uid, name: &str, needs: &[Need]) {
        let empty = |need: &Need| Grant {
            container: need.container.clone(),
            passing: need.passing,
            ..Grant::default()
        };
        self.pods.insert(
            uid.clone(),
            Holder {
                name: name.into(),
                grants: needs.iter().map(empty).collect(),
            },
        );
    }

    pub(crate) fn record(&mut self, uid: &Uid, index: usize, more: Grant) {
        if let Some(grant) = self
            .pods
            .get_mut(uid)
            .and_then(|holder| holder.grants.get_mut(index))
        {
            (grant.cpus, grant.mems) = (&grant.cpus | &more.cpus, &grant.mems | &more.mems);
            grant.memory.extend(more.memory);
            grant.devices.extend(more.devices);
        }
    }

    /// The devices that a container could have in place of its own, with those, and as near to its
    /// CPUs.
    pub fn alternatives(&self, uid: &Uid, container: &str, resource: &str) -> BTreeSet<String> {
        let own = self
            .grant(uid, container)
            .and_then(|grant| grant.devices.get(resource));
        let (Some(own), Some(Some(known))) = (own, self.devices.get(resource)) else {
            return BTreeSet::new();
        };
        let holders = |id: &String| {
            self.grants()
                .filter(|it| it.devices.get(resource).is_some_and(|ids| ids.contains(id)))
                .count()
        };
        if own.iter().any(|id| holders(id) > 1) {
            return own.clone();
        }
        let zones: CpuSet = own
            .iter()
            .filter_map(|id| Some(&known.get(id)?.zones))
            .collect();
        let near = |device: &Device| {
            device.zones.is_within(&zones) || self.policy.alignment == crate::Alignment::None
        };
        let free = known
            .iter()
            .filter(|(id, device)| device.healthy && near(device) && holders(id) == 0);
        free.map(|(id, _)| id).chain(own).cloned().collect()
    }

    /// Takes a plugin's choice among the [`Self::alternatives`], if that is what it is.
    pub fn exchange(
        &mut self,
        uid: &Uid,
        container: &str,
        resource: &str,
        chosen: BTreeSet<String>,
    ) {
        let allowed = chosen.is_subset(&self.alternatives(uid, container, resource));
        let grants = self
            .pods
            .get_mut(uid)
            .into_iter()
            .flat_map(|holder| &mut holder.grants);
        let own = grants
            .filter(|grant| grant.container == container)
            .find_map(|grant| grant.devices.get_mut(resource));
        if let Some(own) = own.filter(|own| allowed && own.len() == chosen.len()) {
            *own = chosen;
        }
    }
}
