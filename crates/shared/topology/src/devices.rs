//! The devices that plugins offer, and how a plugin may swap those that a container was given.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_model::{CpuSet, Uid};
use serde::{Deserialize, Serialize};

use crate::{NodeAllocations, TopologyPolicy};

/// Devices by resource name, and then by ID. A resource is `None` until its plugin has registered.
pub type DevicesByResource = BTreeMap<String, Option<BTreeMap<String, DeviceInfo>>>;

/// What a plugin says of one device.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct DeviceInfo {
    pub healthy: bool,
    /// The IDs of its NUMA nodes. There are none if it is equally near to all.
    #[serde(rename = "zones")]
    pub numa_nodes: CpuSet,
}

impl NodeAllocations {
    /// A resource's devices by ID, if its plugin has registered.
    pub(crate) fn devices_of(&self, resource: &str) -> Option<&BTreeMap<String, DeviceInfo>> {
        self.devices.get(resource)?.as_ref()
    }

    /// Whether the resource is known to be a plugin's, but that plugin hasn't registered yet.
    pub(crate) fn awaits_plugin(&self, resource: &str) -> bool {
        self.devices.get(resource).is_some_and(Option::is_none)
    }

    /// The devices among which a plugin's `GetPreferredAllocation` may choose for a container: its
    /// own, and the free ones on the same NUMA nodes.
    pub fn candidate_devices(
        &self,
        uid: &Uid,
        container: &str,
        resource: &str,
    ) -> BTreeSet<String> {
        let allocation = self.container(uid, container);
        let Some(own) = allocation.and_then(|it| it.devices.get(resource)) else {
            return BTreeSet::new();
        };
        let Some(known) = self.devices_of(resource) else {
            return BTreeSet::new();
        };
        let holder_count = |id: &str| {
            let holders = self.containers().filter(|it| it.has_device(resource, id));
            holders.count()
        };
        // A device that is reused from an init container must stay as it is.
        if own.iter().any(|id| holder_count(id) > 1) {
            return own.clone();
        }
        let own_numa_nodes: CpuSet = own
            .iter()
            .filter_map(|id| Some(&known.get(id)?.numa_nodes))
            .collect();
        let is_aligned = |device: &DeviceInfo| {
            device.numa_nodes.is_subset(&own_numa_nodes)
                || self.policy.topology_policy == TopologyPolicy::None
        };
        let free = known
            .iter()
            .filter(|(id, device)| device.healthy && is_aligned(device) && holder_count(id) == 0);
        free.map(|(id, _)| id).chain(own).cloned().collect()
    }

    /// Gives a container the devices that its plugin prefers. A choice of the wrong size, or from
    /// outside [`Self::candidate_devices`], is ignored.
    pub fn use_preferred_devices(
        &mut self,
        uid: &Uid,
        container: &str,
        resource: &str,
        preferred: BTreeSet<String>,
    ) {
        if !preferred.is_subset(&self.candidate_devices(uid, container, resource)) {
            return;
        }
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        let own = pod
            .containers
            .iter_mut()
            .filter(|it| it.container == container)
            .find_map(|it| it.devices.get_mut(resource));
        if let Some(own) = own
            && own.len() == preferred.len()
        {
            *own = preferred;
        }
    }
}
